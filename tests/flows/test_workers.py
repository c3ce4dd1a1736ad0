"""Prefect workers that share the workspace's file system."""

import time

import psutil
import pytest
from own_stage import OwnStage
from servers import Servers, claimants, kill_tree, services, started, wait_for

from anialign.demo.dataset import write_demo_data

pytestmark = pytest.mark.slow


def test_a_tenth_more_prompts_are_shared_and_a_killed_workers_part_is_taken_up(shell, load, free_port, tmp_path):
    folder, quick = tmp_path / "ws", ("--set", "generate.candidates=8")
    write_demo_data(tmp_path / "data", {"train": 1}, {"validation": 1, "train": 66})
    header, *rows = (tmp_path / "data/prompts.csv").read_text().splitlines(keepends=True)
    (tmp_path / "data/first.csv").write_text("".join([header, *rows[:61]]))
    # Drafts of one step make the first run quick.
    drafts = "--set", "generate={steps: 1, guided_share: 0, shortcuts: false}"
    shell("anialign", "init", folder, "--prompts", tmp_path / "data/first.csv", *quick, *drafts)
    shell("anialign", "run", "generate", cwd=folder)
    before = {path: path.stat().st_mtime_ns for path in folder.glob("samples/clips/*")}
    shell("anialign", "dataset", "add", "--prompts", tmp_path / "data/prompts.csv", cwd=folder)

    with services(folder, free_port, "--no-gpu-worker") as (prefect, mlflow), Servers(tmp_path) as servers:
        team = {"PREFECT_API_URL": f"{prefect}/api", "MLFLOW_TRACKING_URI": mlflow, "OMP_NUM_THREADS": "1"}
        workers = [servers.start(name, "anialign", "worker", tmp_path / name, **team) for name in ("one", "two")]

        def busy():
            families = [{child.pid for child in psutil.Process(w.pid).children(recursive=True)} for w in workers]
            sampling = len(list(folder.glob("samples/conditions/*.png"))) == 67
            holders = claimants(folder)
            return sampling and all(family & holders for family in families)

        with started(
            ["anialign", "run", "generate", "--on-workers", "--set", "compute.workers=2"], folder, **team
        ) as run:
            wait_for(busy, pause=0.02)
            kill_tree(workers[0])
            said = run.stderr.read()
        assert run.returncode == 0, said
    groups = load(folder / "artifacts/candidates/candidates.json")["groups"]
    assert [len(group["candidates"]) for group in groups] == [8] * 66
    assert before.items() <= {path: path.stat().st_mtime_ns for path in folder.glob("samples/clips/*")}.items()


def test_a_worker_whose_stage_says_nothing_for_long_is_not_taken_for_lost(shell, free_port, tmp_path):
    workspace = OwnStage(tmp_path / "ws", shell)
    workspace.make("hold")
    with services(workspace.folder, free_port) as (prefect, _):
        team = {"PREFECT_API_URL": f"{prefect}/api", "ANIALIGN_WORKER_SILENCE": "45"}
        with started(["anialign", "run", "work", "--on-workers"], workspace.folder, **team) as run:
            workspace.wait_until_begun()
            time.sleep(85)
            (workspace.folder / "hold").unlink()
            said = run.stderr.read()
    assert (run.returncode, "A worker was lost" in said) == (0, False), said
