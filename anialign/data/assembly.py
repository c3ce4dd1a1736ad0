"""This module turns checked tables into the records that the later stages read."""

from collections import Counter
from collections.abc import Iterable, Set
from pathlib import Path

import pandas as pd

from anialign.config.dimensions import JUDGED
from anialign.data.checks import unit_values
from anialign.data.collection import Collection
from anialign.data.columns import DEALT
from anialign.data.records import (
    FEWEST_TEST_CLIPS,
    FEWEST_TEST_SOURCES,
    VOTES,
    Prompt,
    RatedClip,
    Rating,
    Vote,
    write_records,
)
from anialign.data.splits import SPLITS


def write_dataset(folder: Path, collection: Collection) -> tuple[list[RatedClip], list[Prompt]]:
    ratings, votes = collection.rows("ratings"), collection.rows("votes")
    clips: dict[RatedClip, int] = {}
    held_out = _held_out_sources(collection)
    rated = _number_clips(ratings, "clip", clips, held_out)
    left, right = (_number_clips(votes, side, clips, held_out) for side in ("left", "right"))
    # Clips that wait for a rating too: the rating page chooses among them by their features.
    _number_clips(collection.rows("clips"), "clip", clips, held_out)
    write_records(folder / "clips.json", clips)
    for dimension in JUDGED:
        values = unit_values(ratings, dimension, collection.settings.ratings.scale) if rated else pd.Series()
        given = zip(values.index, ratings["rater"][values.index], values, strict=True) if rated else ()
        write_records(folder / dimension / "ratings.json", (Rating(rated[row], *rest) for row, *rest in given))
        cast = [Vote(left[row], right[row], VOTES[word]) for row, word in enumerate(votes.get(dimension, [])) if word]
        write_records(folder / dimension / "votes.json", cast)
    prompts: dict[tuple[str, str, str], Prompt] = {}
    for row in collection.rows("prompts").itertuples():
        prompts.setdefault(
            (row.prompt, row.image_digest, row.last_image_digest),
            Prompt(row.prompt, row.image_path, row.image_digest, row.split, row.last_image_path, row.last_image_digest),
        )
    for split in SPLITS:
        write_records(
            folder / "prompts" / f"{split}.json", [prompt for prompt in prompts.values() if prompt.split == split]
        )
    return list(clips), list(prompts.values())


def split_counts(records: Iterable[RatedClip | Prompt]) -> dict[str, int]:
    return dict.fromkeys(SPLITS, 0) | Counter(record.split for record in records)


def _held_out_sources(collection: Collection) -> set[str]:
    """Return the test sources that hold a prompt or state their split, or all if they have enough judged clips."""
    protected: set[str] = set()
    every: set[str] = set()
    judged: dict[str, str] = {}
    for (kind, table), rows in zip(collection.tables, collection.placed, strict=True):
        in_test = rows["split"] == "test"
        stated = (table.rows["split"] == "test") & (table.others.reindex(rows.index).get(DEALT, "") != "test")
        every.update(rows["source"][in_test])
        protected.update(rows["source"][in_test & (stated | (kind == "prompts"))])
        answered = rows[in_test & (rows[list(JUDGED)] != "").any(axis=1)]
        for column in {"ratings": ["clip"], "votes": ["left", "right"]}.get(kind, []):
            judged.update(zip(answered[f"{column}_digest"], answered["source"], strict=True))
    is_large = len(judged) >= FEWEST_TEST_CLIPS and len(set(judged.values())) >= FEWEST_TEST_SOURCES
    return every if is_large else protected


def _number_clips(rows: pd.DataFrame, column: str, clips: dict[RatedClip, int], held_out: Set[str]) -> list[int]:
    """Add a column's clips to `clips`, and return each row's number there."""
    names = (
        f"{column}_path",
        "prompt",
        "image_path",
        f"{column}_digest",
        "image_digest",
        "source",
        "generator",
        "split",
        "held_out",
        "last_image_path",
        "last_image_digest",
    )
    if rows.empty:
        return []
    rows = rows.assign(held_out=rows["source"].isin(held_out))
    cells = zip(*(rows[name].tolist() for name in names), strict=True)
    return [clips.setdefault(RatedClip(*fields), len(clips)) for fields in cells]
