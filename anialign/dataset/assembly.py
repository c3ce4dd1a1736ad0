"""From checked tables to the dataset's records and its summary."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.dataset.records import Prompt, RatedClip, Rating, write_records
from anialign.dataset.splits import SPLITS, Row, assign_splits
from anialign.dataset.table import Table
from anialign.dimensions import DIMENSIONS
from anialign.settings import Settings


def write_dataset(folder: Path, ratings: Table | None, prompts: Table | None, settings: Settings) -> dict[str, Any]:
    """Writes the records, and returns how many clips and prompts each split has."""
    placed = assign_splits([_split_rows(ratings), _split_rows(prompts)], settings.split.test, settings.split.validation)
    clips = _clips(ratings, placed[0]) if ratings else {}
    write_records(folder / "clips.json", list(clips.values()))
    numbers = {path: number for number, path in enumerate(clips)}
    for dimension in DIMENSIONS:
        records = _ratings(ratings, dimension, numbers, settings.ratings.scale) if ratings else []
        write_records(folder / "ratings" / f"{dimension}.json", records)
    distinct = _prompts(prompts, placed[1]) if prompts else []
    for split in SPLITS:
        write_records(folder / "prompts" / f"{split}.json", [prompt for prompt in distinct if prompt.split == split])
    return {
        "clips": dict.fromkeys(SPLITS, 0) | Counter(clip.split for clip in clips.values()),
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
            getattr(row, "clip_digest", ""),
            row.split,
        )
        for row in table.rows.itertuples()
    ]


def _clips(table: Table, placed: Sequence[tuple[str, str]]) -> dict[str, RatedClip]:
    return {
        row.clip_path: RatedClip(
            clip=table.locate(row.clip).as_posix(),
            prompt=row.prompt,
            image=table.locate(row.image).as_posix() if row.image else "",
            content=row.clip_digest + row.image_digest,
            source=source,
            generator=row.generator,
            split=split,
        )
        for row, (source, split) in zip(table.rows.itertuples(), placed, strict=True)
    }


def _ratings(table: Table, dimension: str, numbers: dict[str, int], scale: Sequence[float]) -> list[Rating]:
    values = _unit_values(table, dimension, scale)
    rated = table.rows.loc[values.index]
    return [
        Rating(numbers[path], rater, value)
        for path, rater, value in zip(rated["clip_path"], rated["rater"], values, strict=True)
    ]


def _prompts(table: Table, placed: Sequence[tuple[str, str]]) -> list[Prompt]:
    distinct: dict[tuple[str, str], Prompt] = {}
    for row, (_, split) in zip(table.rows.itertuples(), placed, strict=True):
        prompt = Prompt(row.prompt, table.locate(row.image).as_posix(), row.image_digest, split)
        distinct.setdefault((row.prompt, row.image_digest), prompt)
    return list(distinct.values())
