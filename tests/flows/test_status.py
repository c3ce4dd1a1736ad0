import shutil
import sys
import tarfile
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from anialign.data.answers import Answer, AnswerLog
from anialign.workspace.disk import usage


def section(screen, title):
    """Returns the text beside a title, unwrapped."""
    lines = screen.splitlines()
    first = next(number for number, line in enumerate(lines) if line.startswith(title))
    last = next((n for n, line in enumerate(lines) if n > first and line[0] != " "), len(lines))
    return " ".join(line[10:] for line in lines[first:last])


def test_a_finished_workspace_fits_a_screen_and_loads_no_heavy_library(copied, shell):
    MlflowClient(f"sqlite:///{copied}/mlflow.db").set_registered_model_alias("anime-generator", "champion", "1")
    with FileLock(copied / ".work/run.lock"):
        done = shell(sys.executable, "-X", "importtime", "-m", "anialign", "status", cwd=copied)
    screen, imported = done.stdout, {line.split()[-1] for line in done.stderr.splitlines()}
    assert "dvc" in imported
    assert not imported & {"torch", "mlflow", "prefect", "pandas"}
    assert (len(screen.splitlines()) <= 24, max(map(len, screen.splitlines())) <= 100) == (True, True)
    rows = len((copied / "data/ratings.csv").read_text().splitlines()) - 1
    assert f"Ratings: {rows}, prompts: 7. The ratings are simulated." in section(screen, "Data")
    assert section(screen, "Champion").startswith("anime-generator: version 1, gain ")
    assert section(screen, "Stages") == "All are up to date."
    assert "A run is going on" in section(screen, "Next")


def test_changed_data_settings_outputs_and_plug_ins_are_all_noticed(copied, shell):
    ratings, params = copied / "data/ratings.csv", copied / "params.yaml"
    # An edit that keeps the file's size.
    ratings.write_bytes(ratings.read_bytes().replace(b",4,", b",3,", 1))
    params.write_text(params.read_text().replace("algorithm: gapo", "algorithm: studio:Hinge"))
    (copied / "studio.py").touch()
    shutil.rmtree(copied / "artifacts/shortcuts")
    screen = shell("anialign", "status", cwd=copied).stdout
    stages = section(screen, "Stages")
    assert "validate is out of date: data (modified)" in stages
    assert "calibrate is out of date: artifacts/shortcuts (deleted)" in stages
    assert "finetune in params.yaml" in stages
    assert "The code is newer" in stages
    assert section(screen, "Next") == "`anialign run`."


def test_an_earlier_releases_workspace_with_answers_that_no_run_has_seen(tmp_path, shell):
    with tarfile.open(Path(__file__).parents[1] / "stored/workspace-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "workspace"
    log = AnswerLog(folder / "ratings.db", folder / "data/answers.jsonl")
    log.add(Answer("compare", "ann", str(number), {}, False) for number in range(99))
    screen = shell("anialign", "status", cwd=folder).stdout
    assert section(screen, "Champion").startswith("anime-generator: version 1")
    assert "validate is out of date" in section(screen, "Stages")


def test_a_file_with_two_names_counts_once(tmp_path):
    for name in ("store", "output"):
        (tmp_path / name).mkdir()
    (tmp_path / "store/clip").write_bytes(bytes(700))
    (tmp_path / "output/clip").hardlink_to(tmp_path / "store/clip")
    (tmp_path / "output/list").write_bytes(bytes(30))
    assert usage({name: [tmp_path / name] for name in ("store", "output", "none")}) == {
        "store": 700,
        "output": 30,
        "none": 0,
    }
