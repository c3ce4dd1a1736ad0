"""A sheet is added again when it has grown. Its old rows count once, and other people's equal rows count too."""

from itertools import combinations
from pathlib import Path
from unicodedata import normalize

import pytest

from anialign.config.settings import Settings
from anialign.data.checks import checked_file
from anialign.data.importing import add_tables
from anialign.demo.animation import Faults, animate
from anialign.demo.scene import FPS, Scene
from anialign.errors import UserError
from anialign.io.video import write_video

PAIRS = [f"{left}.mp4,{right}.mp4" for left, right in combinations(range(6), 2)]
HEADER = "left,right,motion"
A, B, C, D, E = (f"{pair},left" for pair in PAIRS[:5])
MANY = [f"{pair},left" for pair in PAIRS]


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for number in range(6):
        write_video(folder / f"{number}.mp4", animate(Scene.numbered(number), Faults()), FPS)
    return folder


@pytest.fixture
def add(clips, tmp_path, monkeypatch):
    """Adds a sheet, and returns the rows that the workspace then has, as they would stand in a sheet."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()

    def add(name, header, *lines):
        kind = "votes" if header.startswith("left") else "ratings"
        (clips / name).write_text("\n".join([header, *lines]))
        add_tables({kind: checked_file(kind, clips / name, Settings())}, Settings())
        rows = checked_file(kind, Path(f"data/{kind}.csv"), Settings()).rows[header.split(",")]
        return [",".join(row) for row in rows.replace(r"media/(\d)-\w+", r"\1", regex=True).values]

    return add


@pytest.mark.parametrize(
    ("name", "second", "expected"),
    [
        ("aki.csv", [A, A, B, A, C], [A, A, B, A, C]),
        ("aki (1).csv", [C, B, A, A], [A, A, B, C]),
        ("ben.csv", [A, C], [A, A, B, A, C]),
        ("ben.csv", [B], [A, A, B, B]),
    ],
    ids=["grown", "grown, sorted and renamed", "another that shares a vote", "another with only a shared vote"],
)
def test_votes_with_no_rater_count_as_often_as_they_were_cast(add, name, second, expected):
    add("aki.csv", HEADER, A, A, B)
    assert add(name, HEADER, *second) == expected


def test_two_sheets_that_share_a_vote_each_grow(add):
    add("aki.csv", HEADER, A, B)
    add("ben.csv", HEADER, A, C)
    assert add("ben.csv", HEADER, A, C, B) == [A, B, A, C, B]


def test_a_sheet_grows_among_votes_whose_sheets_were_not_recorded(add):
    add("both.csv", HEADER, A, B, C, D)
    votes = Path("data/votes.csv")
    votes.write_text("\n".join(",".join(line.split(",")[:3]) for line in votes.read_text().splitlines()))
    assert add("ben.csv", HEADER, C, D, E) == [A, B, C, D, E]


def test_a_sheet_that_gains_a_cell_a_column_and_its_raters_fills_in_its_old_votes(add):
    add("aki.csv", HEADER, A, f"{PAIRS[1]},")
    grown = [f"{A},tie,aki", f"{B},,aki", f"{C},tie,ben"]
    assert add("aki.csv", f"{HEADER},appeal,rater", *grown) == grown


def test_ratings_count_once_when_their_sheet_gains_its_raters_and_is_saved_another_way(add):
    add("aki.csv", "clip,motion", "0.mp4,4", "1.mp4,2")
    assert add("aki.csv", "clip,motion,appeal,rater", "0.mp4,4.0,3,aki", "1.mp4,2.0,,aki", "1.mp4,2,,ben") == [
        "0.mp4,4,3,aki",
        "1.mp4,2,,aki",
        "1.mp4,2,,ben",
    ]


def test_a_sheet_with_one_vote_changed_is_refused_and_not_doubled(add):
    add("aki.csv", HEADER, *MANY)
    with pytest.raises(UserError, match=r"(?s)Nothing was added.*final.csv, line 2: it differs.*14 other rows"):
        add("final.csv", HEADER, f"{PAIRS[0]},tie", *MANY[1:])


def test_a_rater_is_known_when_a_spreadsheet_has_retyped_the_name(add, capsys):
    add("one.csv", "clip,rater,motion", "0.mp4,2,4", "0.mp4,Mika,3")
    rows = add("one.csv", "clip,rater,motion", "0.mp4,2.0,4", "0.mp4,mika,3", "1.mp4,mika,1")
    assert rows == ["0.mp4,2,4", "0.mp4,Mika,3", "1.mp4,mika,1"]
    assert "rater has `Mika` and `mika`" in capsys.readouterr().err


def test_a_rater_and_a_group_are_the_same_in_either_normal_form(add):
    lines = ["0.mp4,ゴトウ,ばめん,4", "1.mp4,ゴトウ,ばめん,2"]
    add("windows.csv", "clip,rater,group,motion", normalize("NFC", lines[0]))
    rows = add("mac.csv", "clip,rater,group,motion", *(normalize("NFD", line) for line in lines))
    assert rows == [normalize("NFC", line) for line in lines]
