"""These readers turn each kind of table file into a header and rows of text."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from anialign.data.label_studio import annotation_rows
from anialign.errors import UserError

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 30
MOST_BYTES = 2**30
NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
"""JSON can hold these characters, and the tables in `data/` cannot."""
IsHeader = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Grid:
    header: list[str]
    header_line: int
    rows: Iterable[tuple[int, list[str]]]
    unit: str = "line"
    """This is what a user would call the place of a row in this file."""
    column_numbers: Sequence[int] = ()
    """These say where the columns lie in the file, if empty ones have been skipped."""


def read_grid(path: Path, is_header: IsHeader) -> Grid | None:
    """Return a file's header and rows as text, or None if no header is found."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UserError(f"{path}: it is larger than {MOST_BYTES // 2**20} MB. Split it, and add the parts.")
        return READERS.get(path.suffix.lower(), _delimited)(path, is_header)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}.") from error


def read_text(path: Path) -> str:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f'{path}, line {line}: not UTF-8 text. Save the table as "CSV UTF-8".') from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f'{path}, line {line}: not UTF-8 text, for it has a NUL. Save the table as "CSV UTF-8".')
    return text


def _delimited(path: Path, is_header: IsHeader) -> Grid | None:
    lines = io.StringIO(read_text(path), newline=None).readlines()
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1):
        readings = {mark: next(csv.reader([line[:10_000]], delimiter=mark), []) for mark in DELIMITERS}
        if fitting := [delimiter for delimiter, names in readings.items() if is_header(names)]:
            delimiter = max(fitting, key=lambda delimiter: len(readings[delimiter]))
            if len(readings[delimiter]) == 1:
                # A list of prompts has commas in its text, and nothing to separate.
                delimiter = "\t"
            return Grid(readings[delimiter], number, _records(path, lines[number:], delimiter, number))
    return None


def _records(path: Path, body: list[str], delimiter: str, header_line: int) -> Iterator[tuple[int, list[str]]]:
    # Strict, or one stray quote would swallow the rows after it.
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f'{path}, line {line}: broken quoting ({error}). Write a " inside text as "".') from error


def _workbook(path: Path, is_header: IsHeader) -> Grid | None:
    from anialign.data.workbooks import read_sheets

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MOST_BYTES / 4:
                raise UserError(f"{path}: the workbook is too large. Save it as CSV.")
        grids = {title: grid for title, cells in read_sheets(path) if (grid := _sheet(cells, is_header))}
    except (zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, ValueError) as error:
        raise UserError(f"{path}: not an xlsx workbook, or a damaged or locked one ({error}).") from error
    if len(grids) > 1:
        raise UserError(f"{path}: the sheets {', '.join(grids)} each hold such a table. Give each a file of its own.")
    return next(iter(grids.values()), None)


def _sheet(cells: Mapping[int, Mapping[int, Any]], is_header: IsHeader) -> Grid | None:
    columns = sorted({column for row in cells.values() for column in row})
    rows = ((line, [_text(row.get(column)) for column in columns]) for line, row in cells.items())
    for line, row in islice(rows, HEADER_WITHIN_LINES):
        if is_header(row):
            return Grid(row, line, rows, "row", columns)
    return None


def _parquet(path: Path, is_header: IsHeader) -> Grid | None:
    from pyarrow import ArrowException, parquet

    try:
        return _from_objects(path, list(enumerate(parquet.read_table(path).to_pylist(), 1)), is_header, "row")
    except ArrowException as error:
        raise UserError(f"{path}: not a Parquet file, or a damaged one.") from error


def _json(path: Path, is_header: IsHeader) -> Grid | None:
    items = _parsed(path, read_text(path), 0)
    return _from_objects(path, list(enumerate(items if isinstance(items, list) else [items], 1)), is_header, "item")


def _json_lines(path: Path, is_header: IsHeader) -> Grid | None:
    lines = enumerate(io.StringIO(read_text(path), newline=None), 1)
    items = [(number, _parsed(path, line.strip(), number - 1)) for number, line in lines if line.strip()]
    return _from_objects(path, items, is_header, "line")


def _parsed(path: Path, text: str, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {lines_before + error.lineno}: not valid JSON ({error.msg}).") from error


def _from_objects(path: Path, items: list[tuple[int, Any]], is_header: IsHeader, unit: str) -> Grid | None:
    for number, item in items:
        if not isinstance(item, Mapping):
            raise UserError(f"{path}, {unit} {number}: expected an object with a key for each column.")
    rows: list[Mapping[str, Any]] = []
    for number, item in items:
        try:
            rows += annotation_rows(item)
        except (AttributeError, TypeError) as error:
            raise UserError(
                f"{path}, {unit} {number}: its annotations are not as Label Studio exports them."
            ) from error
    numbers: Sequence[int] = [number for number, _ in items]
    if any("data" in item for _, item in items):
        numbers, unit = range(1, len(rows) + 1), "annotation"
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_text(row.get(key)) for key in header] for row in rows]
    for number, row in zip(numbers, cells, strict=True):
        if found := NOT_TEXT.search("".join(row)):
            raise UserError(f"{path}, {unit} {number}: it has {found[0]!a}, which is not text. Remove it.")
    return Grid(header, 1, zip(numbers, cells, strict=True), unit) if is_header(header) else None


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else str(int(value) if value.is_integer() else value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value).strip()


READERS = {
    ".xlsx": _workbook,
    ".xlsm": _workbook,
    ".parquet": _parquet,
    ".json": _json,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
}
SUFFIXES = (".csv", ".tsv", ".txt", *READERS)
