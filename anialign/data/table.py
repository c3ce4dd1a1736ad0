"""This module reads a table as people save it, under our column names, with the line that each row came from."""

import difflib
import io
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from anialign import workspace
from anialign.config.dimensions import JUDGED, OVERALL
from anialign.config.settings import TablesSettings
from anialign.data.columns import (
    FAILED_FORMULA,
    KEY_FRAMES,
    KNOWN_COLUMNS,
    LABELS,
    MEDIA_COLUMNS,
    SHORT_HEADINGS,
    UNCALCULATED,
    column_name,
    holds_judgements,
    is_bookkeeping,
    left_out_note,
)
from anialign.data.inherited import ImportSettings, column_notes, media_folder, vote_notes
from anialign.data.label_studio import plain_answer, plain_path
from anialign.data.readers import READERS, Grid, read_grid, read_text
from anialign.data.records import VOTES
from anialign.data.spelling import composed, existing_spelling, folded, one_spelling
from anialign.errors import UserError
from anialign.io.files import write_text
from anialign.io.progress import say

ABOUT_A_CLIP = ("prompt", *KEY_FRAMES, *LABELS)
MOST_PROBLEMS_SHOWN = 200
# A table that was pasted from a chat or a wiki stands between two such lines.
MARKDOWN_FENCE = re.compile(r"(?:```+|~~~+)\w*")
FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    cause: str
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.line}: {self.cause}"


@dataclass
class Table:
    """A table holds text cells, indexed by line. Every known column is there, and is empty if the file lacks it."""

    path: Path
    rows: pd.DataFrame
    header_line: int
    columns: list[str]
    unit: str = "line"
    media: Path | None = None
    """Paths start from this folder, or from the table's folder where this is None."""
    others: pd.DataFrame = field(default_factory=pd.DataFrame)
    """These are the file's columns that anialign does not read."""
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """The notes tell the user how the file was read, such as which columns are left out."""
    origin: Path = field(init=False)
    """This is the absolute path, which holds after a change of working directory."""

    def __post_init__(self) -> None:
        self.origin = self.path.resolve()

    @classmethod
    def of(cls, path: Path, records: Sequence[Mapping[str, str]], unit: str = "line") -> Table:
        names = list(dict.fromkeys(name for record in records for name in record))
        columns = {name: [record.get(name, "") for record in records] for name in names}
        rows = _frame(columns, range(1, len(records) + 1))
        return cls(path, rows, 1, names, unit, others=rows[[]])

    def locate(self, cell: str) -> Path:
        """Return the file that a cell names."""
        return _located(self.media or self.path.parent, cell)

    def complain(self, line: int, cause: str) -> None:
        self.problems.append(Problem(str(self.path), int(line), cause, self.unit))


def map_distinct(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Return the changed cells. `change` is called once for each distinct one, of which a long table has few."""
    return cells.map({cell: change(cell) for cell in cells.unique()}).astype(object)


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 row" and "2 rows"."""
    return f"{count} {noun}" + ("" if count == 1 else "s")


def say_notes(*tables: Table | None) -> None:
    """Print each table's notes on standard error. A note is said once, however often this is called."""
    for table in filter(None, tables):
        while table.notes:
            say(table.notes.pop(0))


def refuse_problems(*tables: Table | None) -> None:
    """Say the tables' notes, which may explain their problems, and raise if there are any problems."""
    say_notes(*tables)
    problems = sorted(problem for table in tables if table for problem in table.problems)
    if problems:
        more = len(problems) - MOST_PROBLEMS_SHOWN
        rest = [f"And {more} more. `anialign validate --json` lists them all."] if more > 0 else []
        raise UserError("\n".join([*map(str, problems[:MOST_PROBLEMS_SHOWN]), *rest]))


def read_table(path: Path, key_column: str, settings: TablesSettings | None = None) -> Table:
    """Read a table whose header is the first line that has `key_column`. A title may stand above it."""
    settings = settings or TablesSettings()
    renamed = {column_name(theirs): ours for theirs, ours in settings.columns.items()}
    words = {folded(theirs): ours for theirs, ours in settings.votes.items()}
    inherited = settings.inherited if isinstance(settings, ImportSettings) else TablesSettings()
    if imported := path.parent == workspace.DATA:
        # What has been imported has our names and our words already, and its paths lead into `data/`.
        # `overall` is the exception: a table that was put there by hand may use that name for something else.
        renamed = {theirs: ours for theirs, ours in renamed.items() if theirs not in KNOWN_COLUMNS or theirs == OVERALL}
        words = {theirs: ours for theirs, ours in words.items() if not (theirs in VOTES and ours)}
        inherited = TablesSettings()

    grid = read_grid(path, lambda header: key_column in (renamed.get(name, name) for name in map(column_name, header)))
    if grid is None:
        raise UserError(
            f"{path}, line 1: no `{key_column}` column. The header must name one; or map yours to it with "
            f"--set 'tables.columns={{YOURS: {key_column}}}'."
        )
    headings = list(map(column_name, grid.header))
    mapped = column_notes(path, headings, inherited.columns)
    if imported and OVERALL in headings and (ours := renamed.get(OVERALL, OVERALL)) != OVERALL:
        mapped.append(
            f"{path}: by tables.columns in params.yaml, `{OVERALL}` is {(ours and f'read as {ours}') or 'left out'}."
        )
    table = _table(path, grid, renamed, {*VOTES, *words} if key_column == "left" else None)
    table.notes[:0] = mapped
    if "annotator" in headings:
        # Our own tasks lead into `data/` too, wherever their export has been saved.
        if workspace.is_workspace() and table.rows["clip"].str.startswith("/data/local").any():
            table.media = workspace.DATA
        _read_as_label_studio(table)
    if settings.media and not imported:
        _use_media_folder(table, Path(settings.media), bool(inherited.media))
    if key_column == "left":
        for name in JUDGED:
            table.rows[name] = map_distinct(table.rows[name], folded)
        table.notes += vote_notes(path, {word for name in JUDGED for word in table.rows[name]}, inherited.votes)
        for name in JUDGED:
            table.rows[name] = [words.get(word, word) for word in table.rows[name]]
    return table


def read_prompts(path: Path, settings: TablesSettings | None = None) -> Table:
    """Read a table with a `prompt` column, or a text file of `prompt@@image` lines."""
    try:
        return read_table(path, "prompt", settings)
    except UserError:
        if path.suffix.lower() in READERS or not path.is_file() or "@@" not in (text := read_text(path)):
            raise
    lines = {number: line.strip() for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()}
    cells = {
        number: [part.strip() for part in (line if "@@" in line else f"{line}@@").rsplit("@@", 1)]
        for number, line in lines.items()
    }
    return _table(path, Grid(["prompt", "image"], 1, cells.items()), {}, None)


def write_csv(path: Path, rows: pd.DataFrame) -> None:
    """Write a CSV that a spreadsheet opens as UTF-8.

    Text that looks like a formula gets a leading space, which reading strips.
    """

    def safe(cell: object) -> object:
        return f" {cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    text = rows.map(safe).to_csv(index=False, lineterminator="\n")
    write_text(path, text if text.isascii() else f"\ufeff{text}")


def _table(path: Path, grid: Grid, renamed: Mapping[str, str], vote_words: Collection[str] | None) -> Table:
    cells, too_long, header = {}, [], [cell.strip().lower() for cell in grid.header]
    for line, row in grid.rows:
        if row and MARKDOWN_FENCE.fullmatch(row[0]) and not any(row[1:]):
            continue
        if any(row[len(header) :]):
            too_long.append((line, len(row)))
        elif any(row) and (row[0].lower() != header[0] or [cell.lower() for cell in row] != header):
            cells[line] = (row + [""] * len(header))[: len(header)]
    columns = list(zip(*cells.values(), strict=True)) or [()] * len(header)
    names, notes = _names(grid.header, columns, renamed, vote_words)
    place = f"{path}, {grid.unit} {grid.header_line}"
    for name in KNOWN_COLUMNS:
        if names.count(name) > 1:
            raise UserError(f"{place}: the header has `{name}` twice. Remove or rename one.")
    rows = _frame(dict(zip(names, columns, strict=True)), list(cells))
    table = Table(path, rows, grid.header_line, names, grid.unit, notes=[f"{place}: {note}" for note in notes])
    for line, count in too_long:
        table.complain(line, f"{count} cells, but the header has {len(names)}. Quote text that holds the delimiter.")
    if not (cells or too_long):
        table.complain(grid.header_line, "there are no rows under the header.")
    _set_aside_unknown_columns(table, grid, columns)
    if path.parent != workspace.DATA:
        _refuse_failed_formulas(table)
        for name in set(names) & set(LABELS):
            rows[name] = one_spelling(rows[name])
    return table


def _names(
    header: Sequence[str],
    columns: Sequence[Sequence[str]],
    renamed: Mapping[str, str],
    vote_words: Collection[str] | None,
) -> tuple[list[str], list[str]]:
    """Return each column's name, and a note for each name that was told from the column's cells."""
    headings, notes = list(map(column_name, header)), []
    names = [renamed.get(heading, heading) for heading in headings]
    if "rater" not in names:
        names = ["rater" if name == "annotator" else name for name in names]
    for place, heading in enumerate(headings):
        dimension = None if heading in renamed else SHORT_HEADINGS.get(heading)
        if dimension and dimension not in names and holds_judgements(columns[place], vote_words):
            names[place] = dimension
            notes.append(
                f"`{header[place].strip()}` holds {'votes' if vote_words else 'numbers'}, so it is read as "
                f"{dimension}. If it is not that, leave it out with --set 'tables.columns={{{heading}: \"\"}}'."
            )
    return names, notes


def _set_aside_unknown_columns(table: Table, grid: Grid, columns: Sequence[Sequence[str]]) -> None:
    names, others, left_out = table.columns, dict[str, Sequence[str]](), []
    absent = [name for name in KNOWN_COLUMNS if name not in names]
    for place, (name, cells) in enumerate(zip(names, columns, strict=True)):
        heading, number = grid.header[place].strip(), grid.column_numbers[place] if grid.column_numbers else place + 1
        if name in KNOWN_COLUMNS or not (heading or any(cells)):
            continue
        label = heading if heading and heading not in others else f"{heading or 'column'} {number}"
        others[label] = cells
        if meant := difflib.get_close_matches(name, absent, 1, 0.86):
            table.complain(grid.header_line, f"unknown column `{name}`. Did you mean `{meant[0]}`?")
        # A heading that is mapped to "" is left out on purpose.
        elif any(cells) and (name or not heading) and not is_bookkeeping(name, names):
            left_out.append((label, name))
    table.others = pd.DataFrame(others, index=table.rows.index, dtype=object)
    if left_out:
        table.notes.append(f"{table.path}, {table.unit} {table.header_line}: {left_out_note(left_out, names)}")


def _refuse_failed_formulas(table: Table) -> None:
    for name in set(table.columns) & set(KNOWN_COLUMNS):
        cells = table.rows[name]
        for line, cell in cells[cells.isin(list(filter(FAILED_FORMULA.fullmatch, cells.unique())))].items():
            cause = (
                "a formula with no stored value. Open the workbook in a spreadsheet program, and save it again."
                if cell == UNCALCULATED
                else f"{cell}, a formula's error. Mend the formula, or empty the cell."
            )
            table.complain(line, f"{name} is {cause}")
            table.rows.loc[line, name] = ""


def _use_media_folder(table: Table, folder: Path, inherited: bool) -> None:
    if inherited:
        cells = (cell for column in MEDIA_COLUMNS for cell in table.rows[column].unique() if cell)
        folder, notes = media_folder(table.path, cells, table.media or table.path.parent, folder, _located)
        table.notes += notes
    table.media = folder


def _located(folder: Path, cell: str) -> Path:
    """Return the file that a cell names. The cell may have been written on Windows, and the file on macOS."""
    return existing_spelling(Path(os.path.normpath(os.path.join(folder, cell.replace("\\", "/")))))  # noqa: PTH118


def _read_as_label_studio(table: Table) -> None:
    rows = table.rows
    for columns, plain in ((MEDIA_COLUMNS, plain_path), (JUDGED, plain_answer)):
        for column in columns:
            rows[column] = rows[column].map(plain).astype(object)
    waiting = (rows[["rater", *JUDGED]] == "").all(axis=1)
    if waiting.any() and not waiting.all():
        table.notes.append(f"{table.path}: {counted(waiting.sum(), 'task')} with no annotation left out.")
        table.rows = rows[~waiting].copy()


def _frame(given: Mapping[str, Sequence[str]], lines: Sequence[int]) -> pd.DataFrame:
    columns = {name: list(given.get(name, [""] * len(lines))) for name in KNOWN_COLUMNS}
    for name in set(given) & set(KNOWN_COLUMNS) - {*MEDIA_COLUMNS, *JUDGED}:
        # Pasted from a web page, a name looks the same and is another.
        columns[name] = [cell.replace("\u00a0", " ") for cell in columns[name]]
    columns["rater"] = list(map(composed, columns["rater"]))
    return pd.DataFrame(columns, index=pd.Index(lines, name="line", dtype=int), dtype=object)
