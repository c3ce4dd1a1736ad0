import json
from pathlib import Path

import pandas as pd
import pytest
from openpyxl import Workbook

from anialign.data.table import read_table, write_csv
from anialign.errors import UserError

EXPORTS = Path(__file__).parent / "label_studio"
ROWS = [
    {"Clip": "a.mp4", "Prompt": "=少女, 走る", "Rater": 7, "Motion": 4.0},
    {"Clip": "b.mp4", "Prompt": "跳", "Rater": 8, "Motion": None},
    {"Clip": "c.mp4", "Prompt": None, "Rater": 8, "Motion": 2.5},
]
WRITERS = {
    "csv": lambda rows, path: write_csv(
        path, rows.map(lambda cell: f"{cell:g}" if isinstance(cell, float) and cell == cell else cell)
    ),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "json": lambda rows, path: rows.to_json(path, orient="records"),
}


def cells(table, *columns):
    assert table.problems == []
    return table.rows[list(columns)].values.tolist()


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_table(tmp_path, suffix):
    WRITERS[suffix](pd.DataFrame(ROWS), tmp_path / f"t.{suffix}")
    assert cells(read_table(tmp_path / f"t.{suffix}", "clip"), "clip", "prompt", "rater", "motion") == [
        ["a.mp4", "=少女, 走る", "7", "4"],
        ["b.mp4", "跳", "8", ""],
        ["c.mp4", "", "8", "2.5"],
    ]


def test_a_workbook_with_notes_a_title_and_merged_cells(tmp_path):
    book = Workbook()
    book.active.append(["Please rate by Friday"])
    sheet = book.create_sheet("week 3")
    for row in (
        ["Ratings"],
        [],
        [None, "Clip", "Rater", "Motion"],
        [None, "a.mp4", "mika", 4.0],
        [None, None, 2, None],
    ):
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", "clip")
    assert cells(table, "clip", "rater", "motion") == [["a.mp4", "mika", "4"], ["a.mp4", "2", ""]]
    assert table.rows.index.tolist() == [4, 5]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="week 3, week 3 Copy each hold"):
        read_table(tmp_path / "t.xlsx", "clip")


@pytest.mark.parametrize(
    ("suffix", "cause"), [("xlsx", "not an xlsx"), ("parquet", "not a Parquet"), ("jsonl", "line 1: not valid JSON")]
)
def test_a_file_of_another_kind_is_named(tmp_path, suffix, cause):
    (tmp_path / f"t.{suffix}").write_text("clip,motion\na.mp4,3\n")
    with pytest.raises(UserError, match=cause):
        read_table(tmp_path / f"t.{suffix}", "clip")


@pytest.mark.parametrize("name", ["export.json", "export-min.json", "export.csv"])
def test_label_studios_three_exports_give_the_same_table(name):
    """Label Studio 1.23 wrote these from our tasks and made-up scores, with a skip and a prediction among them."""
    assert sorted(cells(read_table(EXPORTS / name, "clip"), "clip", "rater", "motion", "appeal", "generator")) == [
        ["media/少女 a+b.mp4", "1", "4", "2", "drawn"],
        ["media/少女 a+b.mp4", "2", "5", "", "drawn"],
        ["media/第2.mp4", "1", "1", "3", "drawn"],
    ]


def test_label_studios_votes_and_uploads(tmp_path):
    def task(value):
        data = {"left": "/data/upload/3/a%20b.mp4", "right": "/storage-data/uploaded/?filepath=upload/3/c.mp4"}
        return {
            "data": data,
            "completions": [{"completed_by": {"id": 5}, "result": [{"from_name": "motion", "value": value}]}],
        }

    answers = [{"selected": "right"}, {"selected": "none"}, {"choices": ["Tie"]}]
    (tmp_path / "t.json").write_text(json.dumps(list(map(task, answers))))
    assert cells(read_table(tmp_path / "t.json", "left"), "left", "right", "rater", "motion") == [
        ["upload/3/a b.mp4", "upload/3/c.mp4", "5", vote] for vote in ("right", "", "tie")
    ]


def test_an_export_with_a_broken_annotation_names_it(tmp_path):
    def read(*annotations):
        (tmp_path / "t.json").write_text(json.dumps([{"data": {"clip": "a.mp4"}, "annotations": annotations}]))
        return read_table(tmp_path / "t.json", "clip")

    [note] = read({"completed_by": 1, "result": [{"from_name": None, "value": {"rating": 4}}]}).notes
    assert "left out: `column 2`" in note
    with pytest.raises(UserError, match="item 1: its annotations are not as Label Studio exports them"):
        read(None)


def test_public_sets_load_by_settings_alone(real_data, settings):
    mapped = settings(
        "tables.columns={path_A: left, path_B: right, VQ: appeal, MQ: motion, TA: text_consistency}",
        "tables.votes={A: left, B: right, same: tie}",
    )
    pairs = read_table(real_data / "ratings/videoalign_pairs.csv", "left", mapped.tables)
    assert cells(pairs, "appeal", "motion", "text_consistency")[1:] == [["tie", "tie", "left"], ["left", "tie", "tie"]]

    mapped = settings("tables.columns={answer1: left, answer2: right, comparison: appeal}")
    assert cells(read_table(real_data / "ratings/labelstudio_pairwise.json", "left", mapped.tables), "rater", "appeal")[
        0
    ] == ["2", "left"]
    mapped = settings(
        "tables.columns={idx: left, human_vote: appeal}",
        "tables.votes={leftvote: left, rightvote: right, tievote: tie, bothbad_vote: tie}",
    )
    votes = read_table(real_data / "ratings/genaibench_votes.jsonl", "left", mapped.tables)
    assert votes.rows["appeal"].value_counts().to_dict() == {"tie": 4, "left": 2, "right": 2}
