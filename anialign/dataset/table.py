"""Reads a table as people really save it, keeping the line that each row came from."""

import csv
import difflib
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from anialign.dimensions import DIMENSIONS
from anialign.errors import UserError

MEDIA_COLUMNS = ("clip", "left", "right", "image")
KNOWN_COLUMNS = ("clip", "left", "right", "prompt", "image", "group", "generator", "rater", "split", *DIMENSIONS)
DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 30


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.cause}"


@dataclass
class Table:
    """Text cells, indexed by line. Every known column is there; one that the file lacks is empty."""

    path: Path
    rows: pd.DataFrame
    header_line: int
    columns: list[str]
    problems: list[Problem] = field(default_factory=list)

    def locate(self, cell: str) -> Path:
        """Paths are relative to the table, and may have been written on Windows."""
        return Path(os.path.normpath(self.path.parent / cell.replace("\\", "/")))

    def complain(self, line: int, cause: str) -> None:
        self.problems.append(Problem(str(self.path), int(line), cause))


def refuse_problems(*tables: Table | None) -> None:
    problems = sorted(problem for table in tables if table for problem in table.problems)
    if problems:
        raise UserError("\n".join(map(str, problems)))


def read_table(path: Path, key_column: str) -> Table:
    """The header is the first line that has `key_column`; a title may stand above it."""
    return _parse(path, _read_text(path), key_column)


def read_prompts(path: Path) -> Table:
    """A table of `prompt` and `image`, or a text file of `prompt@@image` lines."""
    text = _read_text(path)
    lines = {number: line.strip() for number, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()}
    if not any("@@" in line for line in lines.values()) or _find_header(text, "prompt"):
        return _parse(path, text, "prompt")
    cells = {
        number: [part.strip() for part in (line if "@@" in line else f"{line}@@").rsplit("@@", 1)]
        for number, line in lines.items()
    }
    return _table(path, 1, ["prompt", "image"], cells)


def _read_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f'{path}, line {line}: not UTF-8 text. Save the table as "CSV UTF-8".') from error
    if "\0" in text:
        raise UserError(f'{path}: not UTF-8 text. Save the table as "CSV UTF-8".')
    return text


def _parse(path: Path, text: str, key_column: str) -> Table:
    header = _find_header(text, key_column)
    if header is None:
        raise UserError(f"{path}, line 1: no `{key_column}` column. The header must name one.")
    header_line, delimiter, names = header
    for name in KNOWN_COLUMNS:
        if names.count(name) > 1:
            raise UserError(f"{path}, line {header_line}: the header has `{name}` twice. Remove or rename one.")
    cells, too_long = {}, []
    for line, row in _records(path, text, delimiter, header_line):
        repeats_header = [_column_name(cell) for cell in row] == names
        if any(row[len(names) :]):
            too_long.append((line, len(row)))
        elif any(row) and not repeats_header:
            cells[line] = (row + [""] * len(names))[: len(names)]
    table = _table(path, header_line, names, cells)
    for line, count in too_long:
        table.complain(line, f"{count} cells, but the header has {len(names)}. Quote text that holds {delimiter!r}.")
    if not (cells or too_long):
        table.complain(header_line, "there are no rows under the header.")
    absent = [name for name in KNOWN_COLUMNS if name not in names]
    for name in set(names) - set(KNOWN_COLUMNS):
        # A misspelt column would otherwise be ignored, with all that is in it.
        for meant in difflib.get_close_matches(name, absent, 1, 0.85):
            table.complain(header_line, f"unknown column `{name}`. Did you mean `{meant}`?")
    return table


def _find_header(text: str, key_column: str) -> tuple[int, str, list[str]] | None:
    for number, line in zip(range(1, HEADER_WITHIN_LINES + 1), io.StringIO(text, newline=None), strict=False):
        readings = {
            delimiter: [_column_name(cell) for cell in next(csv.reader([line[:10_000]], delimiter=delimiter), [])]
            for delimiter in DELIMITERS
        }
        fitting = [delimiter for delimiter, names in readings.items() if key_column in names]
        if fitting:
            delimiter = max(fitting, key=lambda delimiter: len(readings[delimiter]))
            return number, delimiter, readings[delimiter]
    return None


def _records(path: Path, text: str, delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    body = io.StringIO(text, newline=None).readlines()[header_line:]
    # Strict, or one stray quote would swallow the rows after it.
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f'{path}, line {line}: broken quoting ({error}). Write a " inside text as "".') from error


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", cell).strip().strip('"').lower())


def _table(path: Path, header_line: int, names: Sequence[str], cells: dict[int, list[str]]) -> Table:
    columns = {
        name: [row[names.index(name)] if name in names else "" for row in cells.values()] for name in KNOWN_COLUMNS
    }
    rows = pd.DataFrame(columns, index=pd.Index(list(cells), name="line", dtype=int), dtype=object)
    return Table(path, rows, header_line, list(names))
