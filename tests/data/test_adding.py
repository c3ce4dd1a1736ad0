import re
import shutil
from pathlib import Path

import pytest

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.assembly import write_dataset
from anialign.data.checks import checked_file
from anialign.data.collection import Collection
from anialign.data.importing import add_tables
from anialign.data.pool import clips_to_rate
from anialign.data.records import read_ratings, read_votes
from anialign.data.takes import read_unrated_takes
from anialign.errors import UserError


@pytest.fixture
def add(drawn, tmp_path, monkeypatch):
    for number in range(8):
        drawn(number, f"{number}.mp4")
    (tmp_path / "ws").mkdir()
    monkeypatch.chdir(tmp_path / "ws")

    def add(kind, *lines):
        (tmp_path / "new.csv").write_text("\n".join(lines))
        add_tables({kind: checked_file(kind, tmp_path / "new.csv", Settings())}, Settings())
        return Collection.of_workspace(Settings())

    return add


def test_what_is_added_stands_without_its_originals_and_names_the_right_clips(add, tmp_path):
    add("ratings", "clip;image;motion", "0.mp4;scene-0.png;4,5", "1.mp4;;2")
    add("votes", "left,right,motion", "2.mp4,3.mp4,right", "3.mp4,2.mp4,tie")
    add("prompts", "clip,prompt,image", "0.mp4,runs,scene-1.png", "1.mp4,runs,scene-1.png")
    for original in (*tmp_path.glob("*.mp4"), *tmp_path.glob("*.png")):
        original.unlink()
    clips, prompts = write_dataset(Path("out"), Collection.of_workspace(Settings()))
    names = [Path(clip.clip).name[0] for clip in clips]
    assert [(names[rating.clip], rating.value) for rating in read_ratings(Path("out"), "motion")] == [
        ("0", 0.875),
        ("1", 0.25),
    ]
    votes = [(names[vote.left], names[vote.right], vote.outcome) for vote in read_votes(Path("out"), "motion")]
    assert (votes, len(prompts)) == ([("2", "3", -1), ("3", "2", 0)], 1)


def test_old_clips_stay_in_their_splits_and_a_users_own_columns_stay(add):
    before = (
        add("ratings", "clip,rater,motion", "0.mp4,a,1", "1.mp4,a,2", "2.mp4,a,3").rows("ratings")["split"].tolist()
    )
    assert sorted(before) == ["test", "train", "validation"]
    header, *lines = workspace.RATINGS.read_text().splitlines()
    workspace.RATINGS.write_text("\n".join([f"{header},My note", *(f"{line},keep" for line in lines)]))
    more = [f"{number}.mp4,b,ep {number % 2},3" for number in range(3, 8)]
    after = add("ratings", "clip,rater,episode,motion", "0.mp4,a,,1", *more).rows("ratings")
    assert (after["split"][:3].tolist(), len(after)) == (before, 8)
    assert after[3:].groupby("episode")["split"].nunique().tolist() == [1, 1]
    assert workspace.RATINGS.read_text().count("keep") == 3


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["0.mp4,a,,5", "4.mp4,a,,1"], "same rater"),
        (["0.mp4,b,one,1", "1.mp4,b,one,1", "4.mp4,b,,1"], "shares a source"),
    ],
)
def test_rows_that_clash_with_the_old_ones_add_nothing(add, lines, cause):
    add("ratings", "clip,rater,motion", "0.mp4,a,1", "1.mp4,a,2", "2.mp4,a,3")
    before = {path: path.read_bytes() for path in workspace.DATA.rglob("*.*")}
    with pytest.raises(UserError, match=cause):
        add("ratings", "clip,rater,episode,motion", *lines)
    assert {path: path.read_bytes() for path in workspace.DATA.rglob("*.*")} == before


def test_a_services_clips_find_their_prompts_by_the_start_images_name(add, tmp_path):
    add("prompts", "prompt,image", "one,scene-1.png", "two,scene-2.png")
    (tmp_path / "service").mkdir()
    for number, name in enumerate(("scene-1.mp4", "scene-2 (1).mp4", "scene-2_b.mp4")):
        shutil.copy(tmp_path / f"{number}.mp4", tmp_path / "service" / name)
    add_tables({}, Settings(), takes=read_unrated_takes(tmp_path / "service", "Service X"))
    assert [(row["prompt"], row["generator"]) for row in clips_to_rate(Settings())] == [
        (p, "Service X") for p in ("one", "two", "two")
    ]
    shutil.copy(tmp_path / "5.mp4", tmp_path / "service/other.mp4")
    said = add_tables({}, Settings(), takes=read_unrated_takes(tmp_path / "service", "Service X"))
    assert re.search(r"1 take got no prompt .*other\.mp4", "\n".join(said))
    assert [row["prompt"] for row in clips_to_rate(Settings())] == ["one", "two", "two", ""]


def test_one_file_is_one_clip_whichever_way_a_table_spells_it(add, tmp_path):
    add("ratings", "clip,rater,motion", "0.mp4,a,1")
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(tmp_path / "0.mp4", tmp_path / "elsewhere")
    assert add("ratings", "clip,rater,motion", "elsewhere/0.mp4,b,2").rows("ratings")["clip"].nunique() == 1


def test_ratings_on_another_scale_are_brought_to_the_workspaces(anialign, add, tmp_path):
    anialign("init", ".")
    (tmp_path / "ten.csv").write_text("clip,motion,appeal\n0.mp4,10,\n1.mp4,0,5\n")
    anialign("dataset", "add", "--ratings", tmp_path / "ten.csv", "--set", "ratings.scale=[0,10]")
    rows = Collection.of_workspace(Settings()).rows("ratings")
    assert rows[["motion", "appeal"]].values.tolist() == [["5", ""], ["1", "3"]]
    assert "nfiles: 3" in Path("data.dvc").read_text()
