"""`init` and `dataset add` do all of their work or none of it, and say which."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from anialign.errors import UserError
from anialign.io.images import write_png
from anialign.io.video import read_frames


def files(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def frames(drawn, tmp_path):
    """A clip as a folder of numbered frames, with a rate and a stray file."""
    (tmp_path / "take.v2").mkdir()
    for number, frame in enumerate(read_frames(drawn(2)[0]), 1):
        write_png(tmp_path / f"take.v2/{number}.png", frame)
    (tmp_path / "take.v2/fps.txt").write_text("12")
    (tmp_path / "take.v2/workflow.json").write_text("{}")
    return tmp_path / "take.v2"


def test_a_folder_of_frames_is_copied_in_and_taken_out_again_on_a_clash(anialign, frames, sheet, stored):
    said = anialign("init", "ws", "--ratings", sheet("one.csv", "clip,rater,motion", "take.v2,aki,4"))
    assert "data/ratings.csv: 1 row added.\n" in said
    copy = Path("data", stored("ratings")[0]["clip"])
    assert {path.name: content for path, content in files(copy).items()} == {
        path.name: content for path, content in files(frames).items() if path.name != "workflow.json"
    }
    before = files("data")
    shutil.copytree(frames, frames.with_name("other"))
    with pytest.raises(UserError, match=r"(?s)^Nothing was added.*same rater"):
        anialign("dataset", "add", "--ratings", sheet("two.csv", "clip,rater,motion", "other,aki,1", "take.v2,aki,2"))
    assert (files("data"), len(list(copy.parent.iterdir()))) == (before, 1)


@pytest.mark.parametrize("command", ["init", "add"])
def test_wherever_the_disk_fills_nothing_changes_and_the_same_command_works_with_more_room(
    anialign, command, drawn, sheet, shell, tmp_path
):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("a small disk needs a mount namespace")
    drawn(1, "a.mp4"), drawn(2, "b.mp4")
    ratings = sheet("ratings.csv", "clip,rater,motion", "a.mp4,aki,1", "b.mp4,aki,2")
    anialign("init", "ws") if command == "add" else (tmp_path / "ws").mkdir()
    arguments = {"init": [4, "init", "new"], "add": [2, "dataset", "add"]}[command]
    script = Path(__file__).with_name("on_a_small_disk.py")
    done = shell("unshare", "-rm", sys.executable, script, tmp_path / "ws", *arguments, "--ratings", ratings)
    *failed, last = (json.loads(line) for line in done.stderr.splitlines() if line.startswith("{"))
    assert last == {"status": 0, "said": "data/ratings.csv: 2 rows added.\n", "changed": True}
    outcome = f"Nothing was {'added' if command == 'add' else 'made'}. The disk is full"
    assert {(attempt["status"], attempt["changed"], attempt["said"].split(" (")[0]) for attempt in failed} == {
        (1, False, outcome)
    }
    assert any(".dvc/cache" in attempt["said"] for attempt in failed)
