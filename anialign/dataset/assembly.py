"""From checked tables to the dataset's records and its summary."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.dataset.records import VOTES, Prompt, RatedClip, Rating, Vote, write_records
from anialign.dataset.splits import SPLITS, Row, assign_splits
from anialign.dataset.table import Table
from anialign.dimensions import DIMENSIONS
from anialign.settings import Settings

Placed = Sequence[tuple[str, str]]
"""Each row's source and split."""


def write_dataset(
    folder: Path, ratings: Table | None, votes: Table | None, prompts: Table | None, settings: Settings
) -> dict[str, Any]:
    """Writes the records, and returns how many clips and prompts each split has."""
    rows = [_split_rows(table) for table in (ratings, votes, prompts)]
    placed = assign_splits(rows, settings.split.test, settings.split.validation)
    clips: dict[RatedClip, int] = {}
    rated = _number_clips(ratings, "clip", placed[0], clips)
    sides = [_number_clips(votes, side, placed[1], clips) for side in ("left", "right")]
    write_records(folder / "clips.json", clips)
    for dimension in DIMENSIONS:
        given = _ratings(ratings, dimension, rated, settings.ratings.scale) if ratings else []
        write_records(folder / dimension / "ratings.json", given)
        cast = [(line, word) for line, word in votes.rows[dimension].items() if word] if votes else []
        write_records(
            folder / dimension / "votes.json",
            [Vote(sides[0][line], sides[1][line], VOTES[word]) for line, word in cast],
        )
    distinct = _prompts(prompts, placed[2]) if prompts else []
    for split in SPLITS:
        write_records(folder / "prompts" / f"{split}.json", [prompt for prompt in distinct if prompt.split == split])
    return {
        "clips": dict.fromkeys(SPLITS, 0) | Counter(clip.split for clip in clips),
        "prompts": dict.fromkeys(SPLITS, 0) | Counter(prompt.split for prompt in distinct),
    }


def summarise(ratings: Table, scale: Sequence[float]) -> dict[str, Any]:
    rows = ratings.rows
    values = {dimension: _unit_values(ratings, dimension, scale) for dimension in DIMENSIONS}
    return {
        "clips": rows["clip_path"][rows["clip"] != ""].nunique(),
        "ratings": len(rows),
        "raters": rows["rater"][rows["rater"] != ""].nunique(),
        "groups": rows["group"][rows["group"] != ""].nunique(),
        "means": {dimension: float(column.mean()) for dimension, column in values.items() if len(column)},
        "problems": [asdict(problem) for problem in sorted(ratings.problems)],
    }


def _unit_values(ratings: Table, dimension: str, scale: Sequence[float]) -> pd.Series:
    values = (ratings.rows[f"{dimension}_value"] - scale[0]) / (scale[1] - scale[0])
    return values[values.between(0, 1)]


def _split_rows(table: Table | None) -> list[Row]:
    if table is None:
        return []
    return [
        Row(
            f"{table.path}, line {row.Index}",
            row.group,
            row.image_digest,
            row.prompt,
            tuple(getattr(row, f"{column}_digest", "") for column in ("clip", "left", "right")),
            row.split,
        )
        for row in table.rows.itertuples()
    ]


def _number_clips(table: Table | None, column: str, placed: Placed, clips: dict[RatedClip, int]) -> dict[int, int]:
    """Adds a column's clips to `clips`, and returns each line's number there."""
    if table is None:
        return {}
    numbers = {}
    for row, (source, split) in zip(table.rows.itertuples(), placed, strict=True):
        clip = RatedClip(
            clip=table.locate(getattr(row, column)).as_posix(),
            prompt=row.prompt,
            image=table.locate(row.image).as_posix() if row.image else "",
            content=getattr(row, f"{column}_digest"),
            image_content=row.image_digest,
            source=source,
            generator=row.generator,
            split=split,
        )
        numbers[row.Index] = clips.setdefault(clip, len(clips))
    return numbers


def _ratings(table: Table, dimension: str, numbers: dict[int, int], scale: Sequence[float]) -> list[Rating]:
    raters = table.rows["rater"].to_dict()
    return [Rating(numbers[line], raters[line], value) for line, value in _unit_values(table, dimension, scale).items()]


def _prompts(table: Table, placed: Placed) -> list[Prompt]:
    distinct: dict[tuple[str, str], Prompt] = {}
    for row, (_, split) in zip(table.rows.itertuples(), placed, strict=True):
        prompt = Prompt(row.prompt, table.locate(row.image).as_posix(), row.image_digest, split)
        distinct.setdefault((row.prompt, row.image_digest), prompt)
    return list(distinct.values())
