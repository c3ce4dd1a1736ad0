import json
import os
import re
import shutil

import pytest
from filelock import FileLock
from mlflow import MlflowClient

from anialign.data.answers import Answer, AnswerLog
from anialign.io.files import file_digest


def files(folder):
    """Returns all but the locks and indexes that looking at a workspace makes."""
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in found if not re.match(r"\.dvc/tmp/|\.work/[^/]*lock$", name)}


def stray_clip(folder, letter, is_old=True):
    """Writes a clip and its latents that no output has."""
    paths = [folder / f"samples/clips/{letter * 24}{suffix}" for suffix in (".mp4", ".safetensors")]
    for path in paths:
        path.write_text(path.name)
        if is_old:
            os.utime(path, (0, 0))
    return paths


def test_only_what_nothing_needs_is_deleted_and_only_when_asked(copied, shell):
    unused, voted_on = stray_clip(copied, "a"), stray_clip(copied, "b")
    stray_clip(copied, "c", is_old=False)
    for name in ("samples/clips/.partial-1.mp4", "samples/clips/mine.mp4", ".work/finetune/gapo/k/checkpoint-1.pt"):
        (copied / name).parent.mkdir(parents=True, exist_ok=True)
        (copied / name).write_text("-")
        os.utime(copied / name, (0, 0))
    duel = {"duel": {"left": file_digest(voted_on[0]), "right": "", "outcome": 1}}
    log = AnswerLog(copied / "ratings.db", copied / "data/answers.jsonl")
    log.add([Answer("compare", "ann", "1", duel, False)])

    with FileLock(copied / ".work/run.lock"):
        assert "another run" in shell("anialign", "clean", "--yes", cwd=copied, status=2).stderr
    before = files(copied)
    shown = shell("anialign", "clean", cwd=copied).stdout
    assert ("stay while a run is due" in shown, "Nothing is deleted yet" in shown) == (True, True)
    assert files(copied) == before

    # The answer is now in data/, and a run has seen it.
    log.synchronised()
    shell("dvc", "commit", "-f", "data.dvc", "validate", cwd=copied)
    before = files(copied)
    shell("anialign", "clean", "--yes", cwd=copied)
    assert before - files(copied) == {
        "samples/clips/.partial-1.mp4",
        *(f"samples/clips/{path.name}" for path in unused),
    }


@pytest.mark.slow
def test_earlier_candidates_stay_for_a_version_or_a_commit_and_go_with_the_last(copied, shell, load, tmp_path):
    first = {f"samples/{c['clip']}" for g in load(copied / "artifacts/scores.json")["groups"] for c in g["candidates"]}
    git = (
        "git",
        "--git-dir",
        tmp_path / "git",
        "--work-tree",
        ".",
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@example.com",
    )
    for command in (["init"], ["add", "dvc.yaml", "dvc.lock", "params.yaml", "data.dvc"], ["commit", "-m", "First"]):
        shell(*git, *command, cwd=copied)
    (copied / "data/notes.txt").write_text("A second version of the data.")
    shell("anialign", "run", "--set", "seed=1", "--set", "objectives={dpo: false, sft: false}", cwd=copied)
    listed = shell("anialign", "promote", cwd=copied).stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["1", "seed=0", "2", "seed=1"]
    assert re.search(r"gain: [+-]0\.\d+  verdict: undecided", listed[2])

    shell("anialign", "clean", "--yes", cwd=copied)
    assert first <= files(copied)
    shell("anialign", "restore", 1, tmp_path / "again", cwd=copied)
    assert set(json.loads(shell("dvc", "status", "--json", cwd=tmp_path / "again").stdout)) == {"code", "register"}

    MlflowClient(f"sqlite:///{copied}/mlflow.db").delete_model_version("anime-generator", "1")
    (tmp_path / "git").rename(copied / ".git")
    shell("dvc", "config", "--local", "core.no_scm", "false", cwd=copied)
    shell("anialign", "clean", "--yes", cwd=copied)
    assert first <= files(copied)

    shutil.rmtree(copied / ".git")
    (copied / ".dvc/config.local").unlink()
    before = files(copied)
    shell("anialign", "clean", "--yes", cwd=copied)
    gone = before - files(copied)
    assert (first <= gone, any(name.startswith(".dvc/cache/") for name in gone)) == (True, True)
    assert "Everything is up to date" in shell("anialign", "run", cwd=copied).stderr
    # The first version of the data is still whole.
    shutil.copy(tmp_path / "again/data.dvc", copied)
    shell("dvc", "checkout", "-f", "data.dvc", cwd=copied)
    assert not (copied / "data/notes.txt").exists()


def test_it_refuses_without_the_registry_that_the_workspace_used(copied, shell):
    (copied / "mlflow.db").unlink()
    assert "Set MLFLOW_TRACKING_URI" in shell("anialign", "clean", "--yes", cwd=copied, status=2).stderr
