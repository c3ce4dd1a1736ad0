from pathlib import Path

import pytest

from anialign.config.settings import Settings
from anialign.data.checks import checked_file
from anialign.data.importing import add_tables
from anialign.errors import UserError


@pytest.fixture
def add(drawn, sheet, tmp_path, monkeypatch):
    drawn(1, "a.mp4"), drawn(2, "b.mp4")
    (tmp_path / "ws").mkdir()
    monkeypatch.chdir(tmp_path / "ws")

    def add(kind, *lines, replace=False):
        table = checked_file(kind, sheet("new.csv", *lines), Settings())
        return "\n".join(add_tables({kind: table}, Settings(), replace=replace))

    return add


def test_a_correction_changes_only_that_raters_filled_cells_and_needs_replace(add, stored):
    add("ratings", "clip,rater,motion,appeal,split", "a.mp4,mika,2,3,test", "a.mp4,ren,2,3,test", "b.mp4,mika,1,,")
    before = Path("data/ratings.csv").read_bytes()
    corrected = "clip,rater,motion,appeal,overall", "a.mp4,mika,4,,keep", "b.mp4,mika,1.0,,", "b.mp4,ren,5,,"
    with pytest.raises(UserError, match=r"new.csv, line 2: .*motion 2 → 4.*--replace"):
        add("ratings", *corrected)
    assert Path("data/ratings.csv").read_bytes() == before

    said = add("ratings", *corrected, replace=True)
    assert "1 row added, 1 corrected, 1 was there already" in said
    assert "line 2: motion 2 → 4" in said
    rows = stored("ratings")
    assert [(row["rater"], row["motion"], row["appeal"], row["overall"]) for row in rows] == [
        ("mika", "4", "3", "keep"),
        ("ren", "2", "3", ""),
        ("mika", "1", "", ""),
        ("ren", "5", "", ""),
    ]
    assert rows[0]["split"] == "test"


def test_a_vote_is_corrected_only_under_its_raters_name(add, stored):
    add("votes", "left,right,rater,overall", "a.mp4,b.mp4,mika,left", "a.mp4,b.mp4,,left")
    with pytest.raises(UserError, match="line 2: --replace needs a `rater`"):
        add("votes", "left,right,overall", "a.mp4,b.mp4,tie", replace=True)
    add("votes", "left,right,rater,overall", "a.mp4,b.mp4,mika,right", replace=True)
    assert [row["overall"] for row in stored("votes")] == ["right", "left"]


@pytest.mark.slow
def test_the_command_corrects_on_another_scale(add, anialign, sheet, stored):
    anialign("init", ".", "--ratings", sheet("r.csv", "clip,motion", "a.mp4,2"))
    with pytest.raises(UserError, match="--replace corrects"):
        anialign("dataset", "add", "--replace", "--prompts", "p.csv")
    again = sheet("r.csv", "clip,motion", "a.mp4,10")
    anialign("dataset", "add", "--replace", "--ratings", again, "--set", "ratings.scale=[0,10]")
    assert [row["motion"] for row in stored("ratings")] == ["5"]
