import tracemalloc
import zipfile

import pytest
from openpyxl import Workbook
from openpyxl.styles import PatternFill

from anialign.data.table import read_table


def saved(path, rows, coloured=None, replace=(b"", b"")):
    """`replace` edits the sheet's XML, for what only a spreadsheet program writes."""
    book = Workbook()
    for row in rows:
        book.active.append(row)
    if coloured:
        book.active[coloured].fill = PatternFill("solid", "FFFF00")
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert replace[0] in parts["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(*replace) if "worksheets/" in name else content)
    return path


def merged(cells):
    return b"</sheetData>", b'</sheetData><mergeCells><mergeCell ref="%s"/></mergeCells>' % cells.encode()


@pytest.mark.parametrize(
    "far_off",
    [{"coloured": "C100000"}, {"coloured": "XFD40"}, {"replace": merged("C2:F50000")}],
    ids=["far down", "last column", "merged"],
)
def test_formatting_far_from_the_table_costs_no_memory(tmp_path, far_off):
    path = saved(tmp_path / "t.xlsx", [["clip", "motion", "rater"], ["a.mp4", 4, "aki"]], **far_off)
    read_table(saved(tmp_path / "imports.xlsx", [["clip"]]), "clip")
    tracemalloc.start()
    try:
        table = read_table(path, "clip")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert table.rows[["clip", "motion", "rater"]].values.tolist() == [["a.mp4", "4", "aki"]]
    assert peak < 5e6


def test_a_formula_with_no_value_or_with_an_error_is_a_problem_where_it_is_read(tmp_path):
    rows = [
        ["clip", "motion", "group", "total"],
        ["a.mp4", "=2+2", "one", "=B2"],
        ["b.mp4", 3, "#N/A", "#REF!"],
        ["c.mp4", '=""'],
    ]
    calculated = b'<c r="B4"><f>""</f>', b'<c r="B4" t="str"><f>""</f>'
    problems = sorted(read_table(saved(tmp_path / "t.xlsx", rows, replace=calculated), "clip").problems)
    assert [(problem.line, problem.cause.split(".")[0]) for problem in problems] == [
        (2, "motion is a formula with no stored value"),
        (3, "group is #N/A, a formula's error"),
    ]
