"""This module reads an xlsx workbook's filled cells, in time and memory that do not depend on where they lie.

openpyxl's public readers make an object for every cell up to the last formatted one, or else know neither merged cells
nor whether a formula has a value. Its parser, on which both are built, gives all that is needed.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from openpyxl.worksheet._reader import FORMULA_TAG, VALUE_TAG, WorkSheetParser

from anialign.data.columns import UNCALCULATED

Cells = dict[int, dict[int, Any]]
"""A sheet's values are held by row and column, each counted from 1."""


class _Parser(WorkSheetParser):
    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        # A formula that gave "" is stored as an empty string, and does mean that nothing was judged.
        empty_text = element.get("t") == "str" and element.find(VALUE_TAG) is not None
        if cell["value"] is None and element.find(FORMULA_TAG) is not None and not empty_text:
            cell["value"] = UNCALCULATED
        return cell


def read_sheets(path: Path) -> Iterator[tuple[str, Cells]]:
    """Yield each sheet's title and values. Cells merged down a column give their value to each row that has another."""
    with closing(load_workbook(path, read_only=True)) as book:
        for sheet in book.worksheets:
            with sheet._get_source() as source:
                parser = _Parser(
                    source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
                )
                rows = {
                    line: values
                    for line, cells in parser.parse()
                    if (values := {cell["column"]: cell["value"] for cell in cells if cell["value"] is not None})
                }
            lines = sorted(rows)
            for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
                if (value := rows.get(merged.min_row, {}).get(merged.min_col)) is not None:
                    for line in lines[bisect_left(lines, merged.min_row) : bisect_right(lines, merged.max_row)]:
                        rows[line][merged.min_col] = value
            yield sheet.title, {line: rows[line] for line in lines}
