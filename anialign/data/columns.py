"""This module names the known columns, matches a table's headings with them, and words a note on the rest."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from anialign.config.dimensions import DIMENSIONS, JUDGED, OVERALL
from anialign.data.label_studio import plain_answer
from anialign.data.spelling import folded

KEY_FRAMES = ("image", "last_image")
"""These columns name the pictures that a clip starts and ends on."""
MEDIA_COLUMNS = ("clip", "left", "right", *KEY_FRAMES)
LABELS = ("group", "episode", "action", "generator")
KNOWN_COLUMNS = ("clip", "left", "right", "prompt", *KEY_FRAMES, *LABELS, "rater", "split", *JUDGED)
SHEET = "from_sheet"
"""In `data/`, this column names the imported file that a row with no rater came from."""
DEALT = "dealt_split"
"""In `data/`, this column repeats a row's `split` where that was dealt to it, and not stated by the user."""
SHORT_HEADINGS = {name.removesuffix("_consistency"): name for name in DIMENSIONS if name.endswith("_consistency")}
"""These are the short headings that `anialign score` prints, with the dimension of each."""
NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
UNCALCULATED = "#UNCALCULATED!"
"""This cell stands for a formula with no stored value."""
FAILED_FORMULA = re.compile(r"#(?:N/A|NAME\?|ERROR!|(?:NULL|DIV/0|VALUE|REF|NUM|SPILL|CALC|UNCALCULATED)!)")

# What a program writes for its own records, by the columns that show a table to be that program's.
BOOKKEEPING = {
    ("reward", "error"): ("reward", "error", "frames", "width", "height"),
    ("prompt_from",): ("prompt_from", "action_from", "first_frame"),
    ("action_from",): ("prompt_from", "action_from", "first_frame"),
    ("annotation_id",): ("annotation_id", "id", "created_at", "updated_at", "lead_time", "agreement"),
    (SHEET,): (SHEET,),
    (DEALT,): (DEALT,),
}
# Words in a heading, and the column that they suggest. The first that a table lacks is offered.
SYNONYMS = {
    OVERALL: "overall|verdict|thumb|^(?:score|rating|mark|grade|stars|keep|liked?|winner|preference)$",
    "smoothness": "smooth|flicker",
    "motion": "motion|movement",
    "appeal": "appeal|aesthetic|quality",
    "text_consistency": "alignment|text_(?!prompt)",
    "character_consistency": "identity|character_(?!name|id)",
    "last_image": "(?:last|end|final|tail)_?(?:image|img|frame$|picture)",
    "image": "image|img|frame$|picture",
    "prompt": "prompt|caption|description|^text$",
    "rater": "rater|annotator|reviewer|judge|user|worker|artist",
    "generator": "generator|model",
    "episode": "episode|film",
    "group": "group|shot|scene|^cut$",
}


def column_name(heading: str) -> str:
    """Return the heading without the case, width and spacing that it happens to be written in."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", heading).strip().strip('"').lower())


def number(cell: str) -> float | None:
    """Return the cell's number, which may have a decimal comma or full-width digits, or None if it is not one."""
    text = unicodedata.normalize("NFKC", cell)
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def holds_judgements(cells: Sequence[str], vote_words: Collection[str] | None) -> bool:
    """Return whether at least half of the filled cells are votes, where vote words are given, or else numbers."""
    tally = Counter[bool]()
    for cell, count in Counter(filter(None, cells)).items():
        answer = folded(plain_answer(cell))
        tally[answer in vote_words if vote_words else number(answer) is not None] += count
    return tally[True] >= max(tally[False], 1)


def is_bookkeeping(name: str, names: Collection[str]) -> bool:
    """Return whether `score --out`, `dataset cut`, `dataset add` or Label Studio wrote this column for itself."""
    return any(name in columns and all(mark in names for mark in marks) for marks, columns in BOOKKEEPING.items())


def left_out_note(columns: Sequence[tuple[str, str]], names: Collection[str]) -> str:
    """Return a note that names the columns, each given as its heading and its name, and what they may mean."""
    absent = [name for name in KNOWN_COLUMNS if name not in names]
    meanings = {heading: likely_meaning(name, absent) for heading, name in columns}
    listed = ", ".join(f"`{heading}`" + (f" (is it `{ours}`?)" if ours else "") for heading, ours in meanings.items())
    example = next((f"{heading}: {ours}" for heading, ours in meanings.items() if ours), "YOURS: OURS")
    subject = "an unknown column is" if len(meanings) == 1 else "unknown columns are"
    return f"{subject} left out: {listed}. To use one, rename it, or map it with --set 'tables.columns={{{example}}}'."


def likely_meaning(name: str, absent: Sequence[str]) -> str | None:
    """Return which of our absent columns an unknown one may stand for."""
    suggested = [ours for ours, words in SYNONYMS.items() if ours in absent and re.search(words, name)]
    return next(iter(suggested or difflib.get_close_matches(name, absent, 1, 0.75)), None)
