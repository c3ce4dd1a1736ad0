"""Answers go on counting after a checkout of data from before they were given."""

import shutil
from pathlib import Path

import pytest
from dvc.repo import Repo

from anialign import workspace
from anialign.annotation.items import Item
from anialign.annotation.modes import Pick, Rate
from anialign.config.settings import Settings
from anialign.data.answers import Answer, AnswerLog
from anialign.data.collection import Collection
from anialign.flows.data_version import record_data_version


@pytest.fixture
def answered(drawn, tmp_path, monkeypatch):
    """A rating and a pick, about files that `earlier.dvc` lacks. Returns the bytes of the rated and picked clips."""
    monkeypatch.chdir(tmp_path)
    Repo.init(no_scm=True).close()
    workspace.DATA.mkdir()
    (workspace.DATA / "notes.txt").write_text("Nothing yet.")
    record_data_version()
    shutil.copy("data.dvc", "earlier")
    clips = [drawn(n, name)[0] for n, name in enumerate(("data/a.mp4", "samples/clips/b.mp4", "samples/clips/c.mp4"))]
    shutil.copy("scene-1.png", "data")
    workspace.CLIPS.write_text("clip\na.mp4\n")
    rate, group = Rate(Settings()), Item("runs", None, clips[1:], {"prompt": "runs", "image": "scene-1.png"})
    [item] = rate.items.values()
    answers = [
        Answer("rate", "aki", "a", rate.meaning(item, item.clips, {"motion": 1}), False),
        Answer("pick", "aki", "b", Pick().meaning(group, group.clips, {"best": 0, "worst": 1}), False),
    ]
    log().add(answers)
    return [clip.read_bytes() for clip in clips]


def log():
    return AnswerLog(workspace.answer_log(), workspace.ANSWERS)


def check_out_earlier():
    shutil.copy("earlier", "data.dvc")
    with Repo() as repo:
        repo.checkout(["data.dvc"], force=True)


def clips_that_count():
    log().synchronised()
    collection = Collection.of_workspace(Settings())
    columns = (
        collection.rows("ratings")["clip_path"],
        *(collection.rows("votes")[f"{s}_path"] for s in ("left", "right")),
    )
    return [Path(path).read_bytes() for column in columns for path in column]


def test_answers_count_after_a_checkout_though_their_files_are_in_no_version_and_no_sample(answered):
    log().synchronised()
    shutil.rmtree("samples")
    check_out_earlier()
    assert clips_that_count() == answered


def test_files_that_were_not_kept_are_found_in_dvcs_cache(answered):
    record_data_version()
    shutil.rmtree("samples")
    check_out_earlier()
    assert clips_that_count() == answered


def test_picked_clips_that_are_gone_are_found_among_the_samples_but_a_removed_clip_stays_removed(answered):
    log().synchronised()
    for folder in (".work/answered", "data/media"):
        shutil.rmtree(folder, ignore_errors=True)
    assert clips_that_count() == answered
    for name in ("a.mp4", "clips.csv"):
        (workspace.DATA / name).unlink()
    assert clips_that_count() == answered[1:]
