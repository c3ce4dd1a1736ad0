"""All that a workspace's `data/` holds, checked, and placed in splits."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from anialign import workspace
from anialign.dataset.answers import feedback_tables, standing_answers
from anialign.dataset.checks import check_table, checked_file
from anialign.dataset.splits import Row, assign_splits
from anialign.dataset.table import ABOUT_A_CLIP, MEDIA_COLUMNS, Table, refuse_problems
from anialign.progress import say
from anialign.settings import Settings

FILES = {"clips": workspace.CLIPS, "ratings": workspace.RATINGS, "votes": workspace.VOTES, "prompts": workspace.PROMPTS}


@dataclass
class Collection:
    settings: Settings
    tables: list[tuple[str, Table]] = field(default_factory=list)
    """Each with its kind, a key of FILES."""
    simulated: bool = False

    @classmethod
    def of_workspace(cls, settings: Settings) -> "Collection":
        tables = [(kind, checked_file(kind, path, settings)) for kind, path in FILES.items() if path.exists()]
        answers = standing_answers(workspace.ANSWERS)
        judged = any(kind in ("ratings", "votes") for kind, _ in tables)
        by_people = (judged and not settings.ratings.simulated) or any(not each.simulated for each in answers)
        # What a test or a script answered never mixes with what people did.
        used = [each for each in answers if not (each.simulated and by_people)]
        for kind, table in feedback_tables(used, workspace.ANSWERS, settings.ratings.scale):
            _bring_up_to_date(table, [own for kind, own in tables if kind in ("clips", "ratings")])
            tables.append((kind, check_table(kind, table, settings)))
        refuse_problems(*(table for _, table in tables))
        simulated = (judged and settings.ratings.simulated) or any(a.simulated and a.mode != "compare" for a in used)
        return cls(settings, tables, simulated)

    @cached_property
    def placed(self) -> list[pd.DataFrame]:
        """Each table's rows, with `source` and their `split` filled in."""
        # Prompts come last, which settles their splits first.
        order = sorted(range(len(self.tables)), key=lambda number: self.tables[number][0] == "prompts")
        share = self.settings.split
        found = assign_splits([_split_rows(self.tables[number][1]) for number in order], share.test, share.validation)
        frames = {
            number: self.tables[number][1].rows.assign(source=[s for s, _ in own], split=[s for _, s in own])
            for number, own in zip(order, found, strict=True)
        }
        return [frames[number] for number in range(len(order))]

    def rows(self, kind: str) -> pd.DataFrame:
        """The rows of every table of that kind. Empty, and without columns, if there is none."""
        frames = [rows for (own, _), rows in zip(self.tables, self.placed, strict=True) if own == kind]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _bring_up_to_date(answers: Table, listed: list[Table]) -> None:
    """An answer is about a file. What the tables now say of that file holds, and without the file it is left out."""
    rows = answers.rows
    for table in listed:
        about = table.rows.drop_duplicates("clip_path").set_index("clip_path")[list(ABOUT_A_CLIP)]
        paths = rows["clip"].map(lambda cell: answers.locate(cell).as_posix())
        known = paths.isin(about.index)
        rows.loc[known, list(ABOUT_A_CLIP)] = about.loc[paths[known]].to_numpy()
    there = rows[list(MEDIA_COLUMNS)].map(lambda cell: not cell or answers.locate(cell).exists()).all(axis=1)
    if not there.all():
        say(f"{answers.path}: {(~there).sum()} answers are about files that have been removed, and are left out.")
        answers.rows = rows[there].copy()


def _split_rows(table: Table) -> list[Row]:
    place, rows = f"{Path(table.path)}, {table.unit}", table.rows
    contents = [rows[name] for name in ("clip_digest", "left_digest", "right_digest") if name in rows] or [
        [""] * len(rows)
    ]
    columns = (
        rows.index,
        rows["group"],
        rows["image_digest"],
        rows["prompt"],
        zip(*contents, strict=True),
        rows["split"],
        rows["episode"],
    )
    return [Row(f"{place} {line}", *cells) for line, *cells in zip(*columns, strict=True)]
