import shutil
from pathlib import Path

import numpy as np
import pytest

from anialign.config.settings import Settings
from anialign.data.assembly import write_dataset
from anialign.data.checks import checked_file
from anialign.data.collection import Collection
from anialign.data.importing import add_tables
from anialign.data.records import read_ratings
from anialign.data.takes import read_takes
from anialign.errors import UserError
from anialign.io.images import fitted, read_image, write_png
from anialign.io.video import read_frames


@pytest.fixture
def take(drawn, tmp_path, monkeypatch):
    """Draws a take of a scene into a folder beside the workspace, which is the working directory."""
    (tmp_path / "ws").mkdir()
    monkeypatch.chdir(tmp_path / "ws")

    def draw(name, scene, **faults):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return drawn(scene, name, **faults)[0]

    return draw


def add(*verdicts, commit=lambda: None, **tables):
    takes = read_takes(*(Path("..", name) if name in verdicts else None for name in ("keep", "reject")))
    checked = {kind: checked_file(kind, path, Settings()) for kind, path in tables.items()}
    return "\n".join(add_tables(checked, Settings(), commit=commit, takes=takes))


def dataset(settings=None):
    """Return each take's record and its mark, by the first letter of its name."""
    clips, _ = write_dataset(Path("out"), Collection.of_workspace(settings or Settings()))
    marks = {Path(clips[mark.clip].clip).name[0]: mark for mark in read_ratings(Path("out"), "overall")}
    return {name: clips[mark.clip] for name, mark in marks.items()}, {name: mark.value for name, mark in marks.items()}


def test_takes_are_marks_in_shots_which_later_takes_join_and_a_moved_take_changes_its_mark(take, tmp_path, settings):
    take("keep/a.mp4", 1).with_suffix(".txt").write_text("=a girl waves\n")
    moving = take("keep/b.mp4", 2)
    take("reject/c.mp4", 1, weak_motion=1)
    assert "3 new takes in 2 shots" in add("keep", "reject")
    take("reject/d.mp4", 1, weak_motion=0.5)
    moving.rename(tmp_path / "reject/renamed.mp4")
    said = add("reject")
    assert "1 of earlier clips" in said
    assert "1 take changed folders, and the new verdict holds: ../reject/renamed.mp4" in said
    assert add("keep", "reject") == "data/ratings.csv: 0 rows added, 4 were there already."

    clips, marks = dataset(settings("ratings.scale=[0,100]"))
    assert marks == {"a": 1, "b": 0, "c": 0, "d": 0}
    assert clips["a"].source == clips["c"].source == clips["d"].source != clips["b"].source
    assert [clips[name].prompt for name in "abcd"] == ["=a girl waves", "", "=a girl waves", "=a girl waves"]
    for clip in clips.values():
        assert np.array_equal(read_image(Path(clip.image)), read_frames(Path(clip.clip))[0])


def test_a_take_of_a_test_prompt_is_held_out_though_a_training_prompt_has_the_same_picture(take, tmp_path, sheet):
    take("keep/a.mp4", 1)
    take("reject/b.mp4", 2)
    write_png(tmp_path / "large.png", fitted(read_image(tmp_path / "scene-1.png"), 128, 128))
    rows = "runs,scene-1.png,train", "runs,large.png,test", "jumps,scene-2.png,train"
    assert "2 of a known start image" in add("keep", "reject", prompts=sheet("p.csv", "prompt,image,split", *rows))
    clips, _ = dataset()
    assert (clips["a"].prompt, clips["a"].split, clips["a"].held_out) == ("runs", "test", True)
    assert (clips["b"].prompt, clips["b"].split, clips["b"].held_out) == ("jumps", "train", False)
    assert Path(clips["b"].image).read_bytes() == (tmp_path / "scene-2.png").read_bytes()


@pytest.mark.slow
def test_a_later_prompt_joins_its_takes_and_cannot_be_a_test_of_what_they_trained(take, sheet, stored):
    take("keep/a.mp4", 1)
    add("keep")
    with pytest.raises(UserError, match="shares a source"):
        add(prompts=sheet("p.csv", "prompt,image,split", "runs,scene-1.png,test"))
    add(prompts=sheet("p.csv", "prompt,image", "runs,scene-1.png"))
    [rating], [prompt] = stored("ratings"), stored("prompts")
    assert (rating["prompt"], rating["image"]) == ("runs", prompt["image"])


@pytest.mark.slow
def test_takes_join_a_rated_clip_that_has_no_start_image_and_do_not_double_it(take, tmp_path, sheet):
    shutil.copy(take("keep/a.mp4", 1), tmp_path / "x.mp4")
    take("reject/b.mp4", 1, weak_motion=1)
    add("keep", "reject", ratings=sheet("r.csv", "clip,motion,split", "x.mp4,4,test"))
    clips, marks = dataset()
    assert marks == {"x": 1, "b": 0}
    assert (clips["b"].source, clips["b"].held_out) == (clips["x"].source, True)


@pytest.mark.slow
def test_a_later_table_may_rate_a_take_and_name_its_prompt_and_group(take, sheet, stored):
    take("keep/a.mp4", 1)
    take("keep/b.mp4", 1, weak_motion=1)
    add("keep")
    add(ratings=sheet("r.csv", "clip,prompt,group,motion", "keep/a.mp4,runs,cut 12,4"))
    first, second, rated = stored("ratings")
    assert [row["group"] for row in (first, second, rated)] == ["cut 12"] * 3
    assert (first["prompt"], first["image"], first["overall"]) == ("runs", rated["image"], "keep")


def test_whatever_is_not_a_take_is_named_and_a_folder_within_the_other_keeps_its_own_verdict(take, sheet, capsys):
    clip = take("all/a.mp4", 1)
    shutil.copy(clip, clip.with_name("copy.mp4"))
    take("all/monday/b.mp4", 2)
    take("all/bad/c.mp4", 3)
    sheet("all/notes.txt", "retake on Friday")
    takes = read_takes(clip.parent, clip.parent / "bad")
    assert {take.clip.stem: take.verdict for take in takes} == {"a": "keep", "b": "keep", "c": "reject"}
    said = capsys.readouterr().err
    assert all(part in said for part in ("not clips: notes.txt", "copy.mp4: left out, as a copy", "too: monday."))


def test_bad_folders_are_refused_before_a_workspace_is_made(take, tmp_path, sheet, anialign):
    def refused(cause, *options):
        with pytest.raises(UserError, match=cause):
            anialign("init", tmp_path / "new", *options)
        assert not (tmp_path / "new").exists()

    keep, reject = take("keep/a.mp4", 1).parent, tmp_path / "reject"
    both = "--keep", keep, "--reject", reject
    refused("both --keep and --reject", "--keep", keep)
    refused("are both", "--keep", keep, "--reject", keep)
    refused("no such folder", *both)
    reject.mkdir()
    refused("reject: there are no clips", *both)
    shutil.copy(keep / "a.mp4", reject / "b.mp4")
    sheet("reject/broken.mp4", "not a video")
    refused(r"(?s)broken\.mp4.*b\.mp4: it is the same clip as .*a\.mp4", *both)


def test_a_failure_leaves_neither_takes_nor_first_frames(take):
    def fail():
        raise OSError("The disk is gone")

    take("keep/a.mp4", 1)
    with pytest.raises(OSError, match="gone"):
        add("keep", commit=fail)
    assert not [path for path in Path("data").rglob("*") if path.is_file()]
