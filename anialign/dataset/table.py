"""A table as people really save it, under our column names, with the line that each row came from."""

import difflib
import io
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from anialign import workspace
from anialign.dataset.label_studio import plain_answer, plain_path
from anialign.dataset.readers import READERS, Grid, read_grid, read_text
from anialign.dataset.spelling import existing_spelling
from anialign.dimensions import DIMENSIONS
from anialign.errors import UserError
from anialign.files import write_text
from anialign.progress import say
from anialign.settings import TablesSettings

MEDIA_COLUMNS = ("clip", "left", "right", "image")
ABOUT_A_CLIP = ("prompt", "image", "group", "episode", "action", "generator")
KNOWN_COLUMNS = ("clip", "left", "right", *ABOUT_A_CLIP, "rater", "split", *DIMENSIONS)
MOST_PROBLEMS_SHOWN = 200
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
    """Text cells, indexed by line. Every known column is there; one that the file lacks is empty."""

    path: Path
    rows: pd.DataFrame
    header_line: int
    columns: list[str]
    unit: str = "line"
    media: Path | None = None
    """The folder that paths start from, where that is not the table's own."""
    others: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The columns that mean nothing to us."""
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the file was read, such as the columns that are left out."""

    @classmethod
    def of(cls, path: Path, records: Sequence[Mapping[str, str]], unit: str = "line") -> "Table":
        names = list(dict.fromkeys(name for record in records for name in record))
        cells = {line: [record.get(name, "") for name in names] for line, record in enumerate(records, 1)}
        rows = _frame(names, cells)
        return cls(path, rows, 1, names, unit, others=rows[[]])

    def locate(self, cell: str) -> Path:
        """Return the file that a cell names. The cell may have been written on Windows, and the file on macOS."""
        path = os.path.join(self.media or self.path.parent, cell.replace("\\", "/"))  # noqa: PTH118
        return existing_spelling(Path(os.path.normpath(path)))

    def complain(self, line: int, cause: str) -> None:
        self.problems.append(Problem(str(self.path), int(line), cause, self.unit))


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
    """The header is the first line that has `key_column`; a title may stand above it."""
    settings = settings or TablesSettings()
    renamed = {_column_name(theirs): ours for theirs, ours in settings.columns.items()}
    if path.parent == workspace.DATA:
        # What has been imported has our names already.
        renamed = {theirs: ours for theirs, ours in renamed.items() if theirs not in KNOWN_COLUMNS}

    def named(header: Sequence[str]) -> list[str]:
        return [renamed.get(name, name) for name in map(_column_name, header)]

    grid = read_grid(path, lambda header: key_column in named(header))
    if grid is None:
        raise UserError(
            f"{path}, line 1: no `{key_column}` column. The header must name one; or map yours to it with "
            f"--set 'tables.columns={{YOURS: {key_column}}}'."
        )
    table = _table(path, grid, named(grid.header))
    # The workspace's own tables always lead into `data/`.
    table.media = Path(settings.media) if settings.media and path.parent != workspace.DATA else None
    if "annotator" in map(_column_name, grid.header):
        # Our own tasks lead into `data/` too, wherever their export has been saved.
        if not table.media and workspace.is_workspace() and table.rows["clip"].str.startswith("/data/local").any():
            table.media = workspace.DATA
        _read_as_label_studio(table)
    if key_column == "left":
        words = {theirs.lower(): ours for theirs, ours in settings.votes.items()}
        for name in DIMENSIONS:
            table.rows[name] = [words.get(word, word) for word in map(str.lower, table.rows[name])]
    return table


def read_prompts(path: Path, settings: TablesSettings | None = None) -> Table:
    """A table of `prompt` and `image`, or a text file of `prompt@@image` lines."""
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
    return _table(path, Grid(["prompt", "image"], 1, cells.items()), ["prompt", "image"])


def write_csv(path: Path, rows: pd.DataFrame) -> None:
    """Opens in a spreadsheet as UTF-8, with no text taken for a formula. Reading strips the space that ensures that."""

    def safe(cell: object) -> object:
        return f" {cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell

    text = rows.map(safe).to_csv(index=False, lineterminator="\n")
    write_text(path, text if text.isascii() else f"\ufeff{text}")


def _table(path: Path, grid: Grid, names: list[str]) -> Table:
    if "rater" not in names:
        names = ["rater" if name == "annotator" else name for name in names]
    for name in KNOWN_COLUMNS:
        if names.count(name) > 1:
            raise UserError(f"{path}, line {grid.header_line}: the header has `{name}` twice. Remove or rename one.")
    cells, too_long, header = {}, [], [cell.strip().lower() for cell in grid.header]
    for line, row in grid.rows:
        if any(row[len(names) :]):
            too_long.append((line, len(row)))
        elif any(row) and (row[0].lower() != header[0] or [cell.lower() for cell in row] != header):
            cells[line] = (row + [""] * len(names))[: len(names)]
    table = Table(path, _frame(names, cells), grid.header_line, names, grid.unit)
    unknown = [place for place, name in enumerate(names) if name and name not in KNOWN_COLUMNS]
    others = {grid.header[place]: [row[place] for row in cells.values()] for place in unknown}
    table.others = pd.DataFrame(others, index=table.rows.index, dtype=object)
    for line, count in too_long:
        table.complain(line, f"{count} cells, but the header has {len(names)}. Quote text that holds the delimiter.")
    if not (cells or too_long):
        table.complain(grid.header_line, "there are no rows under the header.")
    absent = [name for name in KNOWN_COLUMNS if name not in names]
    for name in set(names) - set(KNOWN_COLUMNS):
        # A misspelt column would otherwise be ignored, with all that is in it.
        for meant in difflib.get_close_matches(name, absent, 1, 0.86):
            table.complain(grid.header_line, f"unknown column `{name}`. Did you mean `{meant}`?")
    return table


def _read_as_label_studio(table: Table) -> None:
    rows = table.rows
    for columns, plain in ((MEDIA_COLUMNS, plain_path), (DIMENSIONS, plain_answer)):
        for column in columns:
            rows[column] = rows[column].map(plain).astype(object)
    waiting = (rows[["rater", *DIMENSIONS]] == "").all(axis=1)
    if waiting.any() and not waiting.all():
        table.notes.append(f"{table.path}: {waiting.sum()} tasks have no annotation, and are left out.")
        table.rows = rows[~waiting].copy()


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", cell).strip().strip('"').lower())


def _frame(names: Sequence[str], cells: dict[int, list[str]]) -> pd.DataFrame:
    given = dict(zip(names, zip(*cells.values(), strict=True), strict=False))
    columns = {name: list(given.get(name, [""] * len(cells))) for name in KNOWN_COLUMNS}
    for name in set(given) & set(KNOWN_COLUMNS) - {*MEDIA_COLUMNS, *DIMENSIONS}:
        # Pasted from a web page, a name looks the same and is another.
        columns[name] = [cell.replace("\u00a0", " ") for cell in columns[name]]
    return pd.DataFrame(columns, index=pd.Index(list(cells), name="line", dtype=int), dtype=object)
