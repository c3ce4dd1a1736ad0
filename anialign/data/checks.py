"""These checks say what each kind of table must hold. They add each file's path and digest, and any problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import great_expectations as gx
import great_expectations.expectations as expect
import pandas as pd

from anialign import workspace
from anialign.config.dimensions import JUDGED, MOST_PROMPT_LETTERS, OVERALL
from anialign.config.settings import Settings
from anialign.data.columns import KEY_FRAMES, KNOWN_COLUMNS, LABELS, column_name, likely_meaning
from anialign.data.media import inspect_media
from anialign.data.rating_words import ambiguous_cells, is_top, rating
from anialign.data.records import VOTES
from anialign.data.spelling import composed, folded
from anialign.data.splits import SPLITS
from anialign.data.table import Table, counted, map_distinct, read_prompts, read_table
from anialign.errors import UserError

# Our own columns that a kind of table has no use for. A table of clips serves as one of prompts.
UNUSED = {
    "ratings": ("left", "right"),
    "votes": ("clip",),
    "prompts": ("left", "right", *JUDGED),
    "clips": ("left", "right", *JUDGED),
}


@dataclass(frozen=True)
class Rule:
    expectation: expect.Expectation
    cause: str
    """This says what is wrong with a failing row. `{column}` stands for its cell, and `{unit}` for line or row."""


def enforce(table: Table, checked: pd.DataFrame, rules: Sequence[Rule]) -> None:
    """Run the rules with Great Expectations, and add each failure to the table's problems.

    `checked` has the table's lines as its index.
    """
    if checked.empty:
        return
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("tables").add_dataframe_asset("table")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": checked.rename_axis(None)})
    for rule in rules:
        outcome = batch.validate(rule.expectation, result_format="COMPLETE")
        if "unexpected_index_list" not in outcome.result:
            raise RuntimeError(f"{rule.expectation.expectation_type} did not run: {outcome.exception_info}")
        for line, row in checked.loc[outcome.result["unexpected_index_list"]].to_dict("index").items():
            table.complain(line, rule.cause.format_map(row | {"unit": table.unit}))


def checked_file(kind: str, path: Path, settings: Settings) -> Table:
    """Read and check a table. `kind` is ratings, votes, prompts or clips."""
    if kind == "prompts":
        return check_table(kind, read_prompts(path, settings.tables), settings)
    return check_table(kind, read_table(path, "left" if kind == "votes" else "clip", settings.tables), settings)


def check_table(kind: str, table: Table, settings: Settings) -> Table:
    if unused := [name for name in UNUSED[kind] if (table.rows[name] != "").any()]:
        listed = ", ".join(f"`{name}`" for name in unused)
        table.notes.append(f"{table.path}: it is read as {kind}, which leaves out {listed}.")
    _note_lookalikes(table)
    if kind == "ratings":
        return _check_ratings(table, settings.ratings.scale)
    return {"votes": _check_votes, "prompts": _check_prompts, "clips": _check_clips}[kind](table)


def unit_values(ratings: pd.DataFrame, dimension: str, scale: Sequence[float]) -> pd.Series:
    """Return the ratings that were given in a dimension, scaled from 0 to 1."""
    values = (ratings[f"{dimension}_value"] - scale[0]) / (scale[1] - scale[0])
    return values[values.between(0, 1)]


def _check_ratings(table: Table, scale: Sequence[float]) -> Table:
    """Check a ratings table, and add each rating as a number in `<dimension>_value`, NaN where not rated."""
    rated = _judged_dimensions(table)
    rows = _prepare(table, ["clip", *KEY_FRAMES])
    for dimension in JUDGED:
        numbers = {cell: rating(cell, scale) for cell in rows[dimension].unique()}
        rows[f"{dimension}_value"] = rows[dimension].map(numbers).astype(float)
        rows[f"{dimension}_fits"] = rows[f"{dimension}_value"].notna() | (rows[dimension] == "")
        # A table in `data/` holds several sheets, each of which has been checked by itself.
        if table.path.parent != workspace.DATA:
            _check_words(table, dimension, scale)

    # Two spellings of its prompt would make two clips of one.
    alike = [rows["clip_path"], map_distinct(rows["prompt"], composed)]
    rows["prompt"] = rows["prompt"].groupby(alike).transform("first")
    lines = rows.index.to_series()
    checked = rows.assign(
        first_rated=lines.groupby([rows["clip_path"], rows["rater"]]).transform("first"),
        first_named=lines.groupby(rows["clip_path"]).transform("first"),
    )
    advice = "Keep one row." if "rater" in table.columns else "If these are different people, add a `rater` column."
    rules = [
        _filled("clip"),
        *_shared_rules(["clip", *KEY_FRAMES]),
        *(rule for dimension in rated for rule in _rating_rules(dimension, scale, _way_out(table, dimension))),
    ]
    enforce(table, checked, rules)

    named = checked[checked["clip"] != ""].assign(this_line=lines)
    repeats = [_first("first_rated", "{clip} has a rating by the same rater on {unit} {first_rated}. " + advice)]
    for column in ("prompt", "image_digest", "last_image_digest", "group", "generator"):
        named[column] = map_distinct(named[column], composed)
        named[f"first_{column}"] = named.groupby("clip_path")[column].transform("first")
        cause = (
            f"{{clip}} has another {column.removesuffix('_digest')} on {{unit}} {{first_named}}. Give it the same one."
        )
        repeats.append(Rule(expect.ExpectColumnPairValuesToBeEqual(column_A=column, column_B=f"first_{column}"), cause))
    enforce(table, named, repeats)
    return table


def _check_words(table: Table, dimension: str, scale: Sequence[float]) -> None:
    cells = table.rows[dimension]
    distinct = list(cells.unique())
    for cell, cause in ambiguous_cells(distinct, scale):
        for line in cells.index[cells == cell]:
            table.complain(line, f"{dimension} is {cell!r}, {cause}")
    if "" in distinct and {is_top(cell) for cell in distinct if cell} == {True}:
        table.notes.append(
            f"{table.path}: {dimension} has only `{max(distinct)}` and empty cells, and an empty cell is not judged. "
            "Where it means no, write `no`."
        )


def _way_out(table: Table, dimension: str) -> str:
    """Return advice for an `overall` column in `data/`, which the user may have kept there for themselves."""
    if dimension != OVERALL or table.path.parent != workspace.DATA:
        return ""
    return " If this column is not for the reward, rename it, as to `my_overall_note`."


def _check_clips(table: Table) -> Table:
    rows = _prepare(table, ["clip", *KEY_FRAMES])
    enforce(table, rows, [_filled("clip"), *_shared_rules(["clip", *KEY_FRAMES])])
    return table


def _check_votes(table: Table) -> Table:
    """Check a votes table. In a dimension's column, a vote is `left`, `right`, `tie` or nothing."""
    judged = _judged_dimensions(table)
    rows = _prepare(table, ["left", "right", *KEY_FRAMES])
    lines = rows.index.to_series()
    sides = [rows[f"{side}_path"] for side in ("left", "right")]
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
        *_shared_rules(["left", "right", *KEY_FRAMES]),
        _one_of("two_clips", [True], "left and right are the same clip."),
        _first("first_seen", "{rater} voted on this pair on {unit} {first_seen} too. Keep one row."),
        *(
            _one_of(
                name,
                ["", *VOTES],
                f"{name} is {{{name}!r}}. Write {', '.join(VOTES)}, or nothing; or map the word in tables.votes."
                + _way_out(table, name),
            )
            for name in judged
        ),
    ]
    enforce(table, checked, rules)
    return table


def _check_prompts(table: Table) -> Table:
    """Check a prompts table. Rows that differ only in `clip`, `generator` or `rater` are one prompt."""
    if table.path.parent != workspace.DATA:
        check_start_images(table)
    rows = _prepare(table, KEY_FRAMES)
    lines = rows.index.to_series()
    same = lines.groupby([rows[column] for column in KNOWN_COLUMNS]).transform("first")
    rules = [
        _filled("prompt"),
        *_shared_rules(KEY_FRAMES),
        _first("first_seen", "the same as {unit} {first_seen}. Keep one row."),
    ]
    enforce(table, rows.assign(this_line=lines, first_seen=same), rules)
    return table


def check_start_images(table: Table) -> None:
    """Keep a misnamed column or a forgotten cell from making a prompt text-to-video unnoticed."""
    for heading in () if "image" in table.columns else table.others:
        if likely_meaning(name := column_name(heading), KEY_FRAMES) == "image" and name in table.columns:
            raise UserError(
                f"{table.path}, {table.unit} {table.header_line}: no `image` column. If `{heading}` holds the start "
                f"images, rename it. For text-to-video, leave it out with --set 'tables.columns={{{name}: \"\"}}'."
            )
    if len(lines := table.rows.index[table.rows["image"] == ""]):
        listed = ", ".join(map(str, lines[:5])) + ", …" * (len(lines) > 5)
        table.notes.append(
            f"{table.path}: {counted(len(lines), 'prompt')} with no start image ({table.unit} {listed}). "
            "The generator must be one that needs none, as in text-to-video."
        )


def _judged_dimensions(table: Table) -> list[str]:
    judged = [dimension for dimension in JUDGED if dimension in table.columns]
    if not judged:
        table.complain(table.header_line, f"no dimension's column. Name at least one of {', '.join(JUDGED)}.")
    return judged


def _prepare(table: Table, media: Sequence[str]) -> pd.DataFrame:
    table.rows["split"] = map_distinct(table.rows["split"], folded)
    for column in media:
        # Two spellings of one path are one file.
        paths = {cell: cell and table.locate(cell).as_posix() for cell in table.rows[column].unique()}
        table.rows = table.rows.assign(
            **inspect_media(table, column), **{f"{column}_path": table.rows[column].map(paths)}
        )
    return table.rows


def _note_lookalikes(table: Table) -> None:
    for name in ("rater", *LABELS):
        spellings: dict[str, dict[str, None]] = {}
        for cell in table.rows[name].unique():
            spellings.setdefault(folded(cell).removesuffix(".0").rstrip("."), {})[composed(cell)] = None
        if alike := [" and ".join(f"`{cell}`" for cell in forms) for forms in spellings.values() if len(forms) > 1]:
            more = f", and {len(alike) - 3} more such" if len(alike) > 3 else ""
            table.notes.append(
                f"{table.path}: {name} has {', '.join(alike[:3])}{more}. They count as different; "
                "if they are one, spell them alike."
            )


def _filled(column: str) -> Rule:
    return Rule(expect.ExpectColumnValueLengthsToBeBetween(column=column, min_value=1), f"{column} is empty.")


def _first(column: str, cause: str) -> Rule:
    return Rule(expect.ExpectColumnPairValuesToBeEqual(column_A="this_line", column_B=column), cause)


def _one_of(column: str, allowed: Sequence[object], cause: str) -> Rule:
    return Rule(expect.ExpectColumnValuesToBeInSet(column=column, value_set=allowed), cause)


def _shared_rules(media: Sequence[str]) -> list[Rule]:
    return [
        _one_of("split", ["", *SPLITS], f"split is {{split!r}}. Write {', '.join(SPLITS)}, or nothing."),
        Rule(
            expect.ExpectColumnValueLengthsToBeBetween(column="prompt", max_value=MOST_PROMPT_LETTERS),
            f"the prompt is longer than {MOST_PROMPT_LETTERS:,} characters.",
        ),
        *(_one_of(f"{column}_fault", [""], f"{{{column}_fault}}") for column in media),
    ]


def _rating_rules(dimension: str, scale: Sequence[float], way_out: str) -> list[Rule]:
    low, high = scale
    return [
        Rule(
            expect.ExpectColumnValuesToBeInSet(column=f"{dimension}_fits", value_set=[True]),
            f"{dimension} is {{{dimension}!r}}, which is not a number, nor a word such as up, down, yes or no. "
            f"Leave the cell empty if it was not rated.{way_out}",
        ),
        Rule(
            expect.ExpectColumnValuesToBeBetween(column=f"{dimension}_value", min_value=low, max_value=high),
            f"{dimension} is {{{dimension}}}, but the scale is {low:g}–{high:g}. "
            f"Fix the value, or set the scale with --set ratings.scale=[WORST,BEST].{way_out}",
        ),
    ]
