"""A word in a rating's cell, such as `up` or `no`, stands for the top or the bottom of the scale."""

import re
from collections.abc import Collection, Iterator, Sequence

from anialign.data.columns import number
from anialign.data.spelling import folded

KEEP, REJECT = "keep", "reject"
TOP = {
    *("up", "thumbup", "thumbsup", "upvote", "yes", "y", "true", "good", "like", "liked", "pass", "passed", "ok"),
    *(KEEP, "kept", "accept", "accepted", "approve", "approved", "はい", "採用", *"👍✅✓✔☑○◯\u3007⭕"),
}
BOTTOM = {
    *("down", "thumbdown", "thumbsdown", "downvote", "no", "n", "false", "bad", "dislike", "disliked", "fail"),
    *("failed", "ng", REJECT, "rejected", "discard", "discarded", "retake", "いいえ", "不採用", *"👎❌✗✘✕✖×"),
}
# Spacing, a closing full stop, the colons of `:thumbsup:`, and an emoji's style and skin tone.
DECORATION = re.compile(r"[\s_:\ufe0e\ufe0f\U0001f3fb-\U0001f3ff-]|[.!]+$")


def is_top(cell: str) -> bool | None:
    """Return whether the cell's word is the top of the scale or the bottom, or None if it is no such word."""
    word = _bare(cell)
    return True if word in TOP else False if word in BOTTOM else None


def rating(cell: str, scale: Sequence[float]) -> float | None:
    """Return the rating that a number or a word gives, or None if the cell is neither."""
    top = is_top(cell)
    return number(cell) if top is None else scale[top]


def ambiguous_cells(cells: Collection[str], scale: Sequence[float]) -> Iterator[tuple[str, str]]:
    """Yield each of a column's distinct cells that its other cells make ambiguous, with the reason."""
    words = {cell: _bare(cell) for cell in cells if is_top(cell) is not None}
    numbers = {cell: value for cell in cells if (value := number(cell)) is not None}
    if words and scale[1] != 1 and set(numbers.values()) <= {-1, 0, 1}:
        cause = f"which beside `{next(iter(words))}` may mean yes, or 1 on the scale. Write a word in its place."
        yield from ((cell, cause) for cell, value in numbers.items() if value == 1)
    if better := next((cell for cell, word in words.items() if word in ("good", "bad")), None):
        cause = f"which beside `{better}` may be the top of the scale or its middle. Write a number in its place."
        yield from ((cell, cause) for cell, word in words.items() if word == "ok")


def _bare(cell: str) -> str:
    return DECORATION.sub("", folded(cell))
