"""Progress goes to standard error as whole lines, which read the same in a terminal, a log and the Prefect UI."""

import math
import re
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from itertools import dropwhile, pairwise

SECONDS_BETWEEN_LINES = 5
PROGRESS_LINE = re.compile(r".*: (\d+)/([1-9]\d*)(?:, .* left)?")
# Items that take this many times as long as others are another kind of work.
SLOWDOWN = 3


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track[Item](items: Collection[Item], label: str, earlier: int = 0) -> Iterator[Item]:
    """Yield the items, and say now and then how many are done. `earlier` counts those done before a break."""
    last_said, marks = time.monotonic(), []
    for done, item in enumerate(items, 1):
        begun = time.monotonic()
        yield item
        if (now := time.monotonic()) - last_said >= SECONDS_BETWEEN_LINES and done < len(items):
            marks.append((now, done))
            seconds = math.ceil((seconds_per_item(marks) or 0) * (len(items) - done))
            # An item that took longer than all the rest should is the first after those that were cached.
            left = f", {timedelta(seconds=seconds)} left" if seconds > now - begun else ""
            say(f"{label}: {earlier + done}/{earlier + len(items)}{left}")
            last_said = now


def seconds_per_item(marks: Sequence[tuple[float, int]]) -> float | None:
    """Return the pace between the marks, each a time and the items done by then, or None while it is unknown.

    What comes before the first mark says nothing: it loads models, and threads end their first items all at once.
    """
    spans = [(end - start, after - before) for (start, before), (end, after) in pairwise(marks)]
    if not spans:
        return None
    last_paces = [seconds / count for seconds, count in spans[-2:]]
    # Cached items come first. One slow span may be only a validation, so it takes two to discount them.
    spans = list(dropwhile(lambda span: span[0] / span[1] < min(last_paces) / SLOWDOWN, spans))
    pace = sum(seconds for seconds, _ in spans) / sum(count for _, count in spans)
    return pace if last_paces[-1] <= SLOWDOWN * pace else None
