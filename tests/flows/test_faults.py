"""After each fault nothing finished is lost, nothing half-written is taken for whole, and the same command goes on."""

import os
import random
import shutil
import signal
import subprocess

import psutil
import pytest
from mlflow import MlflowClient
from servers import flow_states, kill_tree, stages_running_in, started, survivors, wait_for

from anialign.config.params import read_settings, write_settings
from anialign.workspace import PACKAGE, command_environment, stage_pools

DRIVERS = {"prefect": ["anialign", "run"], "dvc": ["dvc", "repro"]}
RESULTS = ("artifacts/pairs.json", "artifacts/adapters/gapo/pytorch_lora_weights.safetensors")


def reach(stage, process, folder):
    """Waits until that stage is running."""

    def running():
        assert process.poll() is None, f"it ended before {stage}"
        return [each for each in stages_running_in(folder) if {"stage", stage} <= set(each.info["cmdline"])]

    return wait_for(running)


@pytest.mark.slow
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_kill_in_every_stage_changes_no_result(finished, shell, tmp_path, driver):
    folder, rng = tmp_path / "killed", random.Random(driver)
    shutil.copytree(finished / "data", folder / "data")
    changes = {"objectives": {"dpo": False, "sft": False}}
    write_settings(folder / "params.yaml", read_settings(finished / "params.yaml").changed(changes))
    shell("anialign", "init", folder)
    for stage in [name for name in stage_pools(PACKAGE / "pipeline.yaml") if name != "code"]:
        with started(DRIVERS[driver], folder) as process:
            running = reach(stage, process, folder)
            # Some way into the stage, and no later than its end.
            psutil.wait_procs(running, rng.uniform(0.3, 12 if stage in ("generate", "finetune", "evaluate") else 2))
            process.kill() if rng.random() < 0.5 else kill_tree(process)
        wait_for(lambda: not stages_running_in(folder), 20)
    shell(*DRIVERS[driver], cwd=folder)
    for name in RESULTS:
        assert (folder / name).read_bytes() == (finished / name).read_bytes()
    assert "up to date" in shell("anialign", "run", cwd=folder).stderr
    assert not any((folder / "artifacts").rglob(".partial-*"))
    assert driver == "dvc" or "RUNNING" not in flow_states(folder)


@pytest.mark.slow
def test_ctrl_c_and_a_kill_leave_no_process_and_no_run_that_blocks_the_next(finished, copied, shell):
    shutil.rmtree(copied / "artifacts/adapters/gapo")
    shutil.rmtree(copied / "samples/adapters")
    shutil.rmtree(copied / ".dvc/cache/runs")
    (copied / "dvc.lock").write_text((copied / "dvc.lock").read_text().replace("finetune@gapo:", "forgotten:"))
    client = MlflowClient(f"sqlite:///{copied}/mlflow.db")
    for stop in (signal.SIGINT, signal.SIGKILL):
        with started(["anialign", "run", "finetune@gapo"], copied) as process:
            reach("finetune", process, copied)
            wait_for(lambda: any(copied.glob(".work/journals/*/events.jsonl")))
            family = psutil.Process(process.pid).children(recursive=True)
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
            assert "Traceback" not in process.stderr.read()
        assert survivors(family) == []
        if stop == signal.SIGINT:
            assert (flow_states(copied)[-1], client.search_runs(["1"])[0].info.status) == ("CANCELLED", "KILLED")
    shell("anialign", "run", "finetune@gapo", cwd=copied)
    assert (copied / RESULTS[1]).read_bytes() == (finished / RESULTS[1]).read_bytes()
    assert flow_states(copied)[-3:] == ["CANCELLED", "CRASHED", "COMPLETED"]
    assert not client.search_runs(["1"], "status = 'RUNNING'")


@pytest.mark.slow
def test_with_the_models_cached_it_runs_offline_and_mends_a_damaged_cache(copied, shell, free_port, tmp_path):
    scores = (copied / "artifacts/scores.json").read_bytes()
    offline = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "ANIALIGN_CACHE": str(tmp_path / "cache")}
    shutil.copytree(command_environment()["ANIALIGN_CACHE"], tmp_path / "cache")
    entries = list((tmp_path / "cache").glob("[cf]l*/*/*"))
    assert entries
    for entry in entries:
        content = bytearray(entry.read_bytes())
        content[-2] ^= 0x40
        entry.write_bytes(content)
    (copied / "artifacts/scores.json").unlink()
    shell("anialign", "stage", "score", cwd=copied, **offline)
    assert (copied / "artifacts/scores.json").read_bytes() == scores


@pytest.mark.slow
def test_a_full_disk_is_named_and_harms_nothing(copied, shell, tmp_path):
    small, clips = tmp_path / "small", copied / "samples/clips"
    small.mkdir()
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=200k", "tmpfs", small]):
        pytest.skip("a small file system cannot be mounted here")
    try:
        shutil.rmtree(clips)
        clips.symlink_to(small)
        expected = {path: path.read_bytes() for path in (copied / "artifacts/candidates/clips").iterdir()}
        said = shell("anialign", "stage", "generate", cwd=copied, status=1).stderr
        assert ("The disk is full" in said, "Traceback" in said) == (True, False)
        subprocess.run(["mount", "-o", "remount,size=9m", small], check=True)
        shell("anialign", "stage", "generate", cwd=copied)
        assert {path: path.read_bytes() for path in expected} == expected
    finally:
        subprocess.run(["umount", small], check=True)
