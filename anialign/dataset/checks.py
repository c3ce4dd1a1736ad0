"""What a ratings table and a prompts table must hold."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import great_expectations.expectations as expect
import pandas as pd

from anialign.dataset.expectations import Rule, enforce
from anialign.dataset.media import inspect_media
from anialign.dataset.records import VOTES
from anialign.dataset.splits import SPLITS
from anialign.dataset.table import KNOWN_COLUMNS, Table, read_prompts, read_table
from anialign.dimensions import DIMENSIONS
from anialign.errors import UserError

NUMBER = r"^(?:[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?)?$"


def check_ratings(path: Path, scale: Sequence[float]) -> Table:
    """Adds the files' digests and, as `<dimension>_value`, each rating as a number (NaN where not rated)."""
    table = read_table(path, "clip")
    rated = _judged_dimensions(table)
    rows = _prepare(table, ["clip", "image"])
    for dimension in DIMENSIONS:
        rows[dimension] = rows[dimension].map(lambda cell: unicodedata.normalize("NFKC", cell))
        rows[f"{dimension}_value"] = rows[dimension].map(_number).astype(float)

    # Two spellings of one path are one clip.
    rows["clip_path"] = rows["clip"].map(lambda cell: str(table.locate(cell)))
    lines = rows.index.to_series()
    checked = rows.assign(
        first_rated=lines.groupby([rows["clip_path"], rows["rater"]]).transform("first"),
        first_named=lines.groupby(rows["clip_path"]).transform("first"),
    )
    advice = "Keep one row." if "rater" in table.columns else "If these are different people, add a `rater` column."
    rules = [
        _filled("clip"),
        *_shared_rules(["clip", "image"]),
        *(rule for dimension in rated for rule in _rating_rules(dimension, scale)),
    ]
    enforce(table, checked, rules)

    named = checked[checked["clip"] != ""].assign(this_line=lines)
    repeats = [_first("first_rated", "{clip} has a rating by the same rater on line {first_rated}. " + advice)]
    for column in ("prompt", "image_digest", "group", "generator"):
        named[f"first_{column}"] = named.groupby("clip_path")[column].transform("first")
        cause = f"{{clip}} has another {column.removesuffix('_digest')} on line {{first_named}}. Give it the same one."
        repeats.append(Rule(expect.ExpectColumnPairValuesToBeEqual(column_A=column, column_B=f"first_{column}"), cause))
    enforce(table, named, repeats)
    return table


def check_votes(path: Path) -> Table:
    """Adds the files' digests. In a dimension's column, a vote is `left`, `right`, `tie` or nothing."""
    table = read_table(path, "left")
    judged = _judged_dimensions(table)
    rows = _prepare(table, ["left", "right", "image"])
    rows[judged] = rows[judged].map(str.lower)
    lines = rows.index.to_series()
    sides = [rows[side].map(lambda cell: str(table.locate(cell))) for side in ("left", "right")]
    # Without a rater, a repeated pair is taken for another person's vote.
    voter = rows["rater"].where(rows["rater"] != "", lines)
    checked = rows.assign(
        this_line=lines,
        first_seen=lines.groupby([*sides, voter], sort=False).transform("first"),
        two_clips=(sides[0] != sides[1]) | (rows["left"] == ""),
    )
    rules = [
        _filled("left"),
        _filled("right"),
        *_shared_rules(["left", "right", "image"]),
        _one_of("two_clips", [True], "left and right are the same clip."),
        _first("first_seen", "{rater} voted on this pair on line {first_seen} too. Keep one row."),
        *(
            _one_of(name, ["", *VOTES], f"{name} is {{{name}!r}}. Write {', '.join(VOTES)}, or nothing.")
            for name in judged
        ),
    ]
    enforce(table, checked, rules)
    return table


def check_prompts(path: Path) -> Table:
    """Adds the images' digests. Rows that differ only in `clip`, `generator` or `rater` are one prompt."""
    table = read_prompts(path)
    if "image" not in table.columns:
        raise UserError(f"{path}, line {table.header_line}: no `image` column. Each prompt needs its start image.")
    rows = _prepare(table, ["image"])
    lines = rows.index.to_series()
    same = lines.groupby([rows[column] for column in KNOWN_COLUMNS]).transform("first")
    rules = [
        _filled("prompt"),
        _filled("image"),
        *_shared_rules(["image"]),
        _first("first_seen", "the same as line {first_seen}. Keep one row."),
    ]
    enforce(table, rows.assign(this_line=lines, first_seen=same), rules)
    return table


def _judged_dimensions(table: Table) -> list[str]:
    judged = [dimension for dimension in DIMENSIONS if dimension in table.columns]
    if not judged:
        table.complain(table.header_line, f"no dimension's column. Name at least one of {', '.join(DIMENSIONS)}.")
    return judged


def _prepare(table: Table, media: Sequence[str]) -> pd.DataFrame:
    table.rows["split"] = table.rows["split"].map(str.lower)
    for column in media:
        table.rows = table.rows.assign(**inspect_media(table, column))
    return table.rows


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if cell and re.match(NUMBER, cell) else None


def _filled(column: str) -> Rule:
    return Rule(expect.ExpectColumnValueLengthsToBeBetween(column=column, min_value=1), f"{column} is empty.")


def _first(column: str, cause: str) -> Rule:
    return Rule(expect.ExpectColumnPairValuesToBeEqual(column_A="this_line", column_B=column), cause)


def _one_of(column: str, allowed: Sequence[object], cause: str) -> Rule:
    return Rule(expect.ExpectColumnValuesToBeInSet(column=column, value_set=allowed), cause)


def _shared_rules(media: Sequence[str]) -> list[Rule]:
    return [
        _one_of("split", ["", *SPLITS], f"split is {{split!r}}. Write {', '.join(SPLITS)}, or nothing."),
        *(_one_of(f"{column}_fault", [""], f"{{{column}_fault}}") for column in media),
    ]


def _rating_rules(dimension: str, scale: Sequence[float]) -> list[Rule]:
    low, high = scale
    return [
        Rule(
            expect.ExpectColumnValuesToMatchRegex(column=dimension, regex=NUMBER),
            f"{dimension} is {{{dimension}!r}}, which is not a number. Leave the cell empty if it was not rated.",
        ),
        Rule(
            expect.ExpectColumnValuesToBeBetween(column=f"{dimension}_value", min_value=low, max_value=high),
            f"{dimension} is {{{dimension}}}, but the scale is {low:g}–{high:g}. "
            "Fix the value, or set the scale with --set ratings.scale=[WORST,BEST].",
        ),
    ]
