"""A collection is all that a workspace's `data/` holds, checked, and placed in splits."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import pandas as pd

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.answers import feedback_tables, removed_raters, standing_answers
from anialign.data.checks import check_table, checked_file
from anialign.data.columns import MEDIA_COLUMNS
from anialign.data.split_record import SplitRecord, combined, split_records
from anialign.data.splits import Placement, Row, assign_splits
from anialign.data.table import ABOUT_A_CLIP, Table, counted, refuse_problems
from anialign.errors import UserError
from anialign.io.progress import say

FILES = {"clips": workspace.CLIPS, "ratings": workspace.RATINGS, "votes": workspace.VOTES, "prompts": workspace.PROMPTS}


@dataclass
class Collection:
    settings: Settings
    tables: list[tuple[str, Table]] = field(default_factory=list)
    """Each table comes with its kind, which is a key of FILES."""
    simulated: bool = False
    records: list[SplitRecord] = field(default_factory=list)
    """These record the splits that rows have had."""
    removed: frozenset[str] = frozenset()
    """These raters' rows stay in the tables, and are left out of `rows`."""

    @classmethod
    def of_workspace(cls, settings: Settings, records: list[SplitRecord] | None = None) -> Collection:
        tables = [(kind, checked_file(kind, path, settings)) for kind, path in FILES.items() if path.exists()]
        answers = standing_answers(workspace.ANSWERS)
        judged = any(kind in ("ratings", "votes") for kind, _ in tables)
        by_people = (judged and not settings.ratings.simulated) or any(not answer.simulated for answer in answers)
        # What a test or a script answered never mixes with what people did.
        used = [answer for answer in answers if not (answer.simulated and by_people)]
        for kind, table in feedback_tables(used, workspace.ANSWERS, settings.ratings.scale):
            _bring_up_to_date(table, [listed for kind, listed in tables if kind in ("clips", "ratings")])
            tables.append((kind, check_table(kind, table, settings)))
        refuse_problems(*(table for _, table in tables))
        simulated = (judged and settings.ratings.simulated) or any(a.simulated and a.mode != "compare" for a in used)
        if removed := removed_raters(workspace.ANSWERS):
            say(f"Removed raters are left out: {', '.join(sorted(removed))}. `anialign dataset restore` undoes that.")
        return cls(settings, tables, simulated, split_records() if records is None else records, removed)

    @cached_property
    def placed(self) -> list[pd.DataFrame]:
        """Return each table's rows, with `source` and their `split` filled in."""
        # Prompts come last, which settles their splits first.
        order = sorted(range(len(self.tables)), key=lambda number: self.tables[number][0] == "prompts")
        share = self.settings.split
        earlier = combined(self.records, share.model_dump()).placements
        found = assign_splits([self._split_rows[number] for number in order], share.test, share.validation, earlier)
        frames = {
            number: self.tables[number][1].rows.assign(source=[s for s, _ in assigned], split=[s for _, s in assigned])
            for number, assigned in zip(order, found, strict=True)
        }
        return [frames[number] for number in range(len(order))]

    def split_record(self) -> SplitRecord:
        """Return where each row is now, and where the rows that have since been removed were."""
        splits: dict[Row, str] = {}
        for rows, placed in zip(self._split_rows, self.placed, strict=True):
            splits.update(zip(rows, placed["split"], strict=True))
        # Of the rows that share a file, one that states its split counts.
        ordered = sorted(splits, key=lambda row: bool(row.split))
        now = {key: Placement(splits[row], row.split) for row in ordered for key in row.identities()}
        shares = self.settings.split.model_dump()
        return combined([*self.records, SplitRecord(shares, now)], shares)

    def splits_follow_from_data(self) -> bool:
        """Return whether `data/` alone, without the last dataset's record, puts every row in the same split."""
        alone, shares = replace(self, records=split_records(lambda _: None)), self.settings.split.model_dump()
        if combined(alone.records, shares) == combined(self.records, shares):
            return True
        try:
            return all(a["split"].equals(b["split"]) for a, b in zip(alone.placed, self.placed, strict=True))
        except UserError:
            return False

    @cached_property
    def _split_rows(self) -> list[list[Row]]:
        return [_rows_to_split(table) for _, table in self.tables]

    def rows(self, kind: str) -> pd.DataFrame:
        """Return the rows of every table of that kind. With no such table, the result has no rows and no columns."""
        frames = [rows for (table_kind, _), rows in zip(self.tables, self.placed, strict=True) if table_kind == kind]
        if kind in ("ratings", "votes"):
            frames = [rows[~rows["rater"].isin(self.removed)] for rows in frames]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _bring_up_to_date(answers: Table, listed: list[Table]) -> None:
    """Give each answer what the tables now say of its clip, and leave out answers whose files are gone."""
    rows = answers.rows
    for table in listed:
        about = table.rows.drop_duplicates("clip_path").set_index("clip_path")[list(ABOUT_A_CLIP)]
        paths = rows["clip"].map(lambda cell: answers.locate(cell).as_posix())
        known = paths.isin(about.index)
        rows.loc[known, list(ABOUT_A_CLIP)] = about.loc[paths[known]].to_numpy()
    there = rows[list(MEDIA_COLUMNS)].map(lambda cell: not cell or answers.locate(cell).exists()).all(axis=1)
    if not there.all():
        gone = next(cell for cell in rows[~there].iloc[0][list(MEDIA_COLUMNS)] if not answers.locate(cell).exists())
        answers.notes.append(
            f"{answers.path}: {counted((~there).sum(), 'answer')} left out, for files that have been removed, "
            f"such as {answers.locate(gone)}. An answer counts again when its files are back."
        )
        answers.rows = rows[there].copy()


def _rows_to_split(table: Table) -> list[Row]:
    place, rows = f"{Path(table.path)}, {table.unit}", table.rows
    clips = [name for name in ("clip", "left", "right") if f"{name}_digest" in rows]
    columns = (
        rows.index,
        rows["group"],
        rows["image_digest"],
        rows["prompt"],
        zip(*(rows[f"{name}_digest"] for name in clips), strict=True) if clips else [()] * len(rows),
        rows["split"],
        rows["episode"],
        zip(*(rows[name] for name in (*clips, "image")), strict=True),
        rows["last_image_digest"],
    )
    emptied = "split" in table.columns and bool((rows["split"] == "").all())
    row = partial(Row, editable=table.path != workspace.ANSWERS, emptied=emptied)
    return [row(f"{place} {line}", *cells) for line, *cells in zip(*columns, strict=True)]
