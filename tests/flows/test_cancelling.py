"""Training whose steps take as long as a real model's is stopped in every way, and loses no finished step."""

import json
import os
import re
import shutil
import signal

import pytest
import torch
from mlflow import MlflowClient
from servers import Servers, ask, cancel_in_the_ui, final_state, services, stages_running_in, started, submit, wait_for

from anialign.config.params import read_settings, write_settings

pytestmark = pytest.mark.slow
ADAPTER = "artifacts/adapters/gapo/pytorch_lora_weights.safetensors"
LONG_STEPS = {"steps": 5, "pairs_per_step": 128, "validations": 1}
RUN = ["anialign", "run", "finetune@gapo", "--set", f"finetune={json.dumps(LONG_STEPS)}"]


def logged_step(folder):
    """Returns the last step in the journal of the training that is running."""
    texts = [path.read_text() for path in folder.rglob(".work/journals/*/events.jsonl")]
    return max((int(step) for text in texts for step in re.findall(r'"step": (\d+)', text)), default=0)


def saved_step(folder):
    return max(len(torch.load(path)[2]) for path in folder.rglob("checkpoint*.p*"))


def test_ctrl_c_sigterm_and_a_cancel_in_the_ui_each_save_the_last_step(copied, shell, browser, free_port, tmp_path):
    params, whole = (copied / "params.yaml").read_text(), shutil.copytree(copied, tmp_path / "whole", symlinks=True)
    shell(*RUN, cwd=whole)
    for step, (send, number) in enumerate([(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], 1):
        with started(RUN, copied) as run:
            wait_for(lambda step=step: logged_step(copied) >= step)
            send(run.pid, number)
            said = run.stderr.read()
        assert (saved_step(copied), f"Stopped at step {step}" in said, "Traceback" in said) == (step, True, False)
        assert (run.returncode, (copied / "params.yaml").read_text()) == (1, params)

    # Training to the end with the settings that were put back leaves the interrupted training's checkpoint alone.
    shell("anialign", "stage", "finetune", "gapo", cwd=copied)
    client = MlflowClient(f"sqlite:///{copied}/mlflow.db")
    with services(copied, free_port) as (prefect, _), browser.new_page() as page:
        run = submit(prefect, "finetune", parameters={"settings": {"finetune": LONG_STEPS}})
        wait_for(lambda: logged_step(copied) >= 3)
        cancel_in_the_ui(page, prefect, run)
        assert (final_state(prefect, run)["type"], stages_running_in(copied)) == ("CANCELLED", [])
        tasks = ask(prefect, "task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})
        assert "COMPLETED" not in {task["state_type"] for task in tasks if task["name"] == "finetune@gapo"}
        logs = {"logs": {"flow_run_id": {"any_": [run]}}}
        wait_for(lambda: f"Stopped at step {saved_step(copied)}" in str(ask(prefect, "logs/filter", logs)), 60, 1)
    cancelled = client.search_runs(["1"], "tags.stage = 'finetune@gapo'")[0]
    steps = [metric.step for metric in client.get_metric_history(cancelled.info.run_id, "loss")]
    assert (cancelled.info.status, saved_step(copied) >= max(steps) >= 3) == ("KILLED", True)

    shell(*RUN, cwd=copied)
    assert (copied / ADAPTER).read_bytes() == (whole / ADAPTER).read_bytes()
    resumed = client.search_runs(["1"], "tags.stage = 'finetune@gapo'")[0]
    assert sorted(metric.step for metric in client.get_metric_history(resumed.info.run_id, "loss")) == [1, 2, 3, 4, 5]
    assert not client.search_runs(["1"], "status = 'RUNNING'")


def test_two_processes_save_their_last_step_on_sigterm(copied):
    changes = {"finetune": LONG_STEPS, "compute": {"processes": 2}}
    write_settings(copied / "params.yaml", read_settings(copied / "params.yaml").changed(changes))
    with started(["anialign", "stage", "finetune", "gapo"], copied) as stage:
        wait_for(lambda: logged_step(copied) >= 1)
        stage.terminate()
        said = stage.stderr.read()
    assert (stage.returncode, saved_step(copied), "Traceback" in said) == (1, 1, False)


def test_over_a_remote_a_second_worker_goes_on_from_the_pause_and_no_checkpoint_stays(
    copied, shell, free_port, tmp_path
):
    remote, changes = tmp_path / "remote", {"steps": 40, "checkpoint_every": 10, "validations": 0, "max_drift": 1e6}
    shell("dvc", "remote", "add", "team", remote, cwd=copied)
    command = ["anialign", "run", "finetune@gapo", "--on-workers", "--set", "compute.remote=team"]
    command += ["--set", f"finetune={json.dumps(changes)}"]
    with services(copied, free_port, "--no-gpu-worker") as (prefect, mlflow):
        team = {"PREFECT_API_URL": f"{prefect}/api", "MLFLOW_TRACKING_URI": mlflow}
        with Servers(tmp_path) as servers:
            servers.start("one", "anialign", "worker", tmp_path / "one", **team)
            with started(command, copied, **team) as run:
                wait_for(lambda: logged_step(tmp_path / "one") >= 1)
                run.terminate()
                paused = int(re.search(r"Stopped at step (\d+)", run.stderr.read())[1])
        assert saved_step(remote) == paused
        with Servers(tmp_path) as servers:
            servers.start("two", "anialign", "worker", tmp_path / "two", **team)
            with started(command, copied, **team) as run:
                wait_for(lambda: logged_step(tmp_path / "two"))
                assert saved_step(tmp_path / "two") >= paused
                assert run.wait() == 0, run.stderr.read()
    assert (list(remote.rglob("checkpoint*")), (copied / ADAPTER).exists()) == ([], True)
