"""Settings that were written for one batch of tables, and the batch that comes next."""

from pathlib import Path

import pytest

from anialign.config.params import read_settings, write_settings
from anialign.errors import UserError


def set_in_params(**tables):
    write_settings(Path("params.yaml"), read_settings(Path("params.yaml")).changed({"tables": tables}))


@pytest.fixture
def batches(drawn, sheet, tmp_path):
    """Two batches, each with a `clips/001.mp4` of its own. Returns the bytes of the two."""
    sheet("sheets/first.csv", "clip,rater,motion", "clips/001.mp4,aki,1")
    sheet("second/second.csv", "clip,rater,motion", "clips/001.mp4,ben,5")
    return [drawn(n, f"{name}/clips/001.mp4")[0].read_bytes() for n, name in enumerate(("first", "second"))]


def test_the_media_folder_of_init_does_not_stick(anialign, batches, stored, tmp_path):
    anialign("init", "ws", "--ratings", "sheets/first.csv", "--set", "tables.media=first")
    anialign("dataset", "add", "--ratings", tmp_path / "second/second.csv")
    assert [Path("data", row["clip"]).read_bytes() for row in stored("ratings")] == batches


def test_a_media_folder_in_params_serves_until_a_table_has_other_files_of_those_names(
    anialign, batches, stored, tmp_path
):
    anialign("init", "ws")
    set_in_params(media=str(tmp_path / "first"))
    assert "tables.media in params.yaml" in anialign("dataset", "add", "--ratings", tmp_path / "sheets/first.csv")
    second = "dataset", "add", "--ratings", tmp_path / "second/second.csv"
    with pytest.raises(UserError, match=r"could be .*second/clips/001.mp4 or.*first/clips/001.mp4"):
        anialign(*second)
    anialign(*second, "--set", f"tables.media={tmp_path / 'second'}")
    assert [Path("data", row["clip"]).read_bytes() for row in stored("ratings")] == batches


def test_a_mapping_of_our_own_names_holds_once_and_is_not_assumed_for_the_next_table(
    anialign, drawn, sheet, stored, tmp_path
):
    from anialign.data.collection import Collection

    drawn(0, "0.mp4"), drawn(1, "1.mp4")
    swapped, renamed = "tables.votes={left: right, right: left}", "tables.columns={motion: appeal}"
    votes = sheet("votes.csv", "left,right,rater,motion", "0.mp4,1.mp4,aki,left")
    anialign("init", "ws", "--votes", votes, "--set", swapped, "--set", renamed)
    assert Collection.of_workspace(read_settings(Path("params.yaml"))).rows("votes")["appeal"].tolist() == ["right"]
    more = "dataset", "add", "--votes", sheet("more.csv", "left,right,rater,motion", "0.mp4,1.mp4,ben,left")
    with pytest.raises(UserError, match="reads `motion` as `appeal`"):
        anialign(*more)
    with pytest.raises(UserError, match="reads `left` as `right`"):
        anialign(*more, "--set", "tables.columns={motion: motion}")
    anialign(*more, "--set", "tables.columns={motion: motion}", "--set", "tables.votes={left: left}")
    assert [(row["motion"], row["appeal"]) for row in stored("votes")] == [("", "right"), ("left", "")]
