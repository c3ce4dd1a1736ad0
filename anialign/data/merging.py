"""Merging tells which imported rows a workspace has already, so that a sheet can be added again as it grows.

A row with a rater is known by its rater and its clips. One without may equal another person's, so it is known only as
part of its sheet: the imported table is an earlier sheet over again if it holds that sheet's rows.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count, groupby
from typing import Any

import pandas as pd

from anialign.config.dimensions import JUDGED
from anialign.data.columns import DEALT, KEY_FRAMES, LABELS, SHEET, number
from anialign.data.rating_words import is_top
from anialign.data.spelling import composed, folded, one_spelling
from anialign.data.table import Table, counted, refuse_problems
from anialign.errors import UserError

SUBJECTS = {"ratings": ("clip",), "votes": ("left", "right"), "prompts": ("prompt", *KEY_FRAMES), "clips": ("clip",)}
# Two people do not agree on this share of so many rows, in every dimension.
MANY_ROWS, NEARLY_ALL = 10, 0.9
MOST_CORRECTIONS_SHOWN = 20
Cells = dict[str, str]
Key = tuple[Any, ...]
Pool = dict[Key, dict[Key, list[int]]]
"""A pool holds the lines of new rows, by the clips that they judge and then by their judgement."""


def merge_rows(
    kind: str, old: pd.DataFrame, new: pd.DataFrame, table: Table, replace: bool = False
) -> tuple[pd.DataFrame, str]:
    """Return the old rows, with empty cells filled in, and then the new ones; and a sentence that counts them.

    `new` holds the rows of `table`, with paths that start from `data/`. With `replace`, a rating or a vote that differs
    from the same rater's old one corrects it.
    """
    for name in set(LABELS) & set(old) & set(new):
        new = new.assign(**{name: one_spelling(new[name], old[name])})
    merge = _Merge(kind, table, old.to_dict("records"), new.to_dict("index"))
    changed = merge.match_by_rater()
    if kind in ("ratings", "votes"):
        if replace:
            merge.correct(changed)
        else:
            merge.refuse(changed)
        merge.match_by_sheet()
    rows = pd.DataFrame([*merge.old, *merge.waiting.values()], dtype=object).fillna("")
    return rows, merge.summary(len(new))


@dataclass
class _Merge:
    kind: str
    table: Table
    old: list[Cells]
    waiting: dict[int, Cells]
    """These are the new rows that have not been found among the old, by line."""
    completed: int = 0
    remarks: list[str] = field(default_factory=list)
    other_split: int = 0
    corrections: list[str] = field(default_factory=list)

    def match_by_rater(self) -> dict[int, Cells]:
        """Settle the new rows that repeat old ones. Return, by line, the old rows that others contradict."""
        known: dict[Key, list[Cells]] = {}
        for row in self.old:
            # Among ratings, a clip has at most one with no rater.
            if row.get("rater") or self.kind != "votes":
                known.setdefault((self._subject(row), _folded(row.get("rater", ""))), []).append(row)
        changed = {}
        for line, row in list(self.waiting.items()) if known else ():
            namesakes = known.get((self._subject(row), _folded(row.get("rater", ""))), [])
            # `Mika` and `mika` may be two people, so only a row that repeats one of them is taken for theirs.
            own = [old for old in namesakes if old.get("rater", "") == row.get("rater", "")]
            if same := next((old for old in own + namesakes * (not own) if not _differences(old, row)), None):
                self._complete(same, line)
            elif own:
                changed[line] = own[0]
        return changed

    def refuse(self, changed: Mapping[int, Cells]) -> None:
        for line, old in changed.items():
            advice = "" if old.get("rater") else " If it is another person's, add a `rater` column."
            changes = _changes(old, self.waiting[line])
            self.table.complain(line, f"it changes a row by the same rater ({changes}). Add --replace.{advice}")
        refuse_problems(self.table)

    def correct(self, changed: Mapping[int, Cells]) -> None:
        if self.kind == "votes" and (unnamed := [line for line, row in self.waiting.items() if not row.get("rater")]):
            raise UserError(f"{self._place(unnamed[0])}: --replace needs a `rater`, to tell whose vote is corrected.")
        for line, old in changed.items():
            row = self.waiting[line]
            self.corrections.append(f"  {self._place(line)}: {_changes(old, row)}")
            old.update({name: row[name] for name in _differences(old, row)})
            self._complete(old, line, counts=False)
        if self.waiting:
            first = self._place(min(self.waiting))
            self.remarks.append(f"No old row has the rater and the clip of an added one, such as {first}.")

    def match_by_sheet(self) -> None:
        sheets: dict[str, list[Cells]] = {}
        for row in self.old:
            if not row.get("rater"):
                sheets.setdefault(row.get(SHEET, ""), []).append(row)
        name = composed("/".join(self.table.origin.parts[-2:]))
        labels = (f"{name} ({number})" if number > 1 else name for number in count(1))
        label, recognised = next(label for label in labels if label not in sheets), list[Cells]()

        def named_alike(sheet: str) -> bool:
            return re.sub(r" \(\d+\)$", "", sheet) == name

        pools = self._pools() if sheets else ({}, {})
        for sheet in sorted(sheets, key=lambda sheet: (not named_alike(sheet), -len(sheets[sheet]))):
            if pairs := self._as_sheet(sheet, sheets[sheet], named_alike(sheet), *pools):
                for row, line in pairs:
                    self._complete(row, line)
                label = sheet if sheet and not recognised else label
                recognised += [row for row, _ in pairs]
                pools = self._pools()
        unnamed = [row for row in self.waiting.values() if not row.get("rater")]
        for row in (*unnamed, *(row for row in recognised if unnamed and not row.get(SHEET))):
            row[SHEET] = label
        if any(not row.get("rater") for row in recognised):
            self.remarks.append(
                f"{self.table.path} names no rater, and is taken for a sheet that was added before. "
                "If it is another person's, give it a `rater` column and another file name."
            )

    def summary(self, brought: int) -> str:
        parts, there = [f"{counted(len(self.waiting), 'row')} added"], brought - len(self.waiting) - self.completed
        there -= len(self.corrections)
        parts += [f"{len(self.corrections)} corrected"] * bool(self.corrections)
        parts += [f"{self.completed} filled in"] * bool(self.completed)
        parts += [f"{there} {'was' if there == 1 else 'were'} there already"] * bool(there)
        if self.other_split:
            self.remarks.append(f"A row keeps its split, so `split` is left out for {self.other_split} of them.")
        more = len(self.corrections) - MOST_CORRECTIONS_SHOWN
        shown = self.corrections[:MOST_CORRECTIONS_SHOWN] + [f"  And {more} more."] * (more > 0)
        return "\n".join([" ".join([", ".join(parts) + ".", *self.remarks]), *shown])

    def _as_sheet(
        self, sheet: str, rows: list[Cells], named_alike: bool, everyone: Pool, unnamed: Pool
    ) -> list[tuple[Cells, int]]:
        """Return the sheet's rows with their lines in the new table, if that table is this sheet over again."""
        # The sheet may have gained its raters' names, but a few equal rows under another's name do not show that.
        pairs = self._pairs(rows, everyone)
        if not (named_alike or len(pairs) == len(rows) >= MANY_ROWS or (not sheet and len(pairs) == len(rows) > 1)):
            pairs = self._pairs(rows, unnamed)
        found, old, new = len(pairs), len(rows), len(self.waiting)
        # A sheet has no name where it was put in `data/` by hand, or its name was not recorded.
        if found == old == new or (found in (old, new) and (named_alike or not sheet)) or found == old > 1:
            return pairs
        if (named_alike and found > old / 2) or found >= max(MANY_ROWS, NEARLY_ALL * min(old, new)):
            if changed := self._changed(rows, pairs):
                raise UserError(
                    f"{self._place(changed[0])}: it differs from the row that was added before, though {found} other "
                    f"rows are equal. If this is the same sheet, make data/{self.kind}.csv and the sheet agree. If it "
                    "is another person's, give it a `rater` column and another file name."
                )
            return pairs
        return [] if sheet or not found else self._as_part(rows, unnamed)

    def _as_part(self, rows: list[Cells], pool: Pool) -> list[tuple[Cells, int]]:
        """Return the old rows that the table repeats, with their lines, where `rows` may be several sheets in a row."""
        runs = groupby(range(len(rows)), lambda place: bool(self._pairs([rows[place]], pool)))
        run = max((list(places) for fits, places in runs if fits), key=len)
        pairs = self._pairs(rows[run[0] : run[-1] + 1], pool)
        enough = len(pairs) >= min(MANY_ROWS, max(2, len(self.waiting) / 2))
        # Where the run ends at another vote on a pair that the table has too, two people have merely agreed so far.
        return pairs if enough and not self._changed(rows[max(run[0] - 1, 0) : run[-1] + 2], pairs) else []

    def _pools(self) -> tuple[Pool, Pool]:
        """Return a pool of all the waiting rows, and one of those with no rater."""
        everyone: Pool = {}
        unnamed: Pool = {}
        for line, row in self.waiting.items():
            for pool in (everyone,) if row.get("rater") else (everyone, unnamed):
                pool.setdefault(self._subject(row), {}).setdefault(_judgement(row), []).append(line)
        return everyone, unnamed

    def _pairs(self, rows: Sequence[Cells], pool: Pool) -> list[tuple[Cells, int]]:
        """Give each old row a line of its own: an equal row first, or else one that has gained or lacks a cell."""
        pairs, taken = [], Counter[Key]()
        for fits in (tuple.__eq__, _agree):
            unpaired = []
            for row in rows:
                subject, judgement = self._subject(row), _judgement(row)
                for other, lines in pool.get(subject, {}).items():
                    if taken[subject, other] < len(lines) and fits(judgement, other):
                        pairs.append((row, lines[taken[subject, other]]))
                        taken[subject, other] += 1
                        break
                else:
                    unpaired.append(row)
            rows = unpaired
        return pairs

    def _changed(self, rows: Iterable[Cells], pairs: Sequence[tuple[Cells, int]]) -> list[int]:
        """Return the unpaired lines that judge the same clips as an unpaired old row."""
        paired, lines = {id(row) for row, _ in pairs}, {line for _, line in pairs}
        left = {self._subject(row) for row in rows if id(row) not in paired}
        return [line for line, row in self.waiting.items() if line not in lines and self._subject(row) in left]

    def _complete(self, old: Cells, line: int, counts: bool = True) -> None:
        row = self.waiting.pop(line)
        if differences := _differences(old, row):
            raise UserError(
                f"{self._place(line)}: it was added before with another {differences[0]}. "
                f"Make data/{self.kind}.csv and the sheet agree."
            )
        gained = {name: cell for name, cell in row.items() if cell and not old.get(name)}
        old.update(gained)
        self.completed += bool(gained) and counts
        if row.get("split") and row["split"] == old.get(DEALT):
            old[DEALT] = ""
        self.other_split += row.get("split", "") not in ("", old.get("split"))

    def _subject(self, row: Cells) -> Key:
        return tuple(composed(row.get(name, "")) for name in SUBJECTS[self.kind])

    def _place(self, line: int) -> str:
        return f"{self.table.path}, {self.table.unit} {line}"


_folded = cache(folded)


@cache
def _answer(cell: str) -> float | str:
    """Return a rating as its number, since 4, 4.0 and 4,0 are one rating, and a vote as it is.

    The words for one end of the scale are one rating too.
    """
    if (top := is_top(cell)) is not None:
        return "top" if top else "bottom"
    return cell if (value := number(cell)) is None else value


def _judgement(row: Cells) -> Key:
    return tuple(_answer(row.get(name, "")) for name in JUDGED)


def _agree(one: Key, other: Key) -> bool:
    """Return whether one judgement is the other with more cells filled."""
    cells = list(zip(one, other, strict=True))
    return all(a in ("", b) for a, b in cells) or all(b in ("", a) for a, b in cells)


def _changes(old: Cells, new: Cells) -> str:
    return ", ".join(f"{name} {old[name]} → {new[name]}" for name in _differences(old, new))


def _differences(old: Cells, new: Cells) -> list[str]:
    """Return the columns that both rows fill, and with different values."""
    return [
        name
        for name, cell in new.items()
        if cell and old.get(name, "") not in ("", cell) and name != "split"
        if (meaning := _answer if name in JUDGED else _folded if name == "rater" else composed)(old[name])
        != meaning(cell)
    ]
