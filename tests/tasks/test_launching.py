"""Stages over several processes, and through a launcher."""

import json
import shutil
import signal
import subprocess
import time

import psutil
import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file
from servers import claimants, started, wait_for

from anialign.config.params import read_settings, write_settings
from anialign.workspace import command_environment

ADAPTER = "artifacts/adapters/gapo/pytorch_lora_weights.safetensors"


def change(folder, **changes):
    write_settings(folder / "params.yaml", read_settings(folder / "params.yaml").changed(changes))


@pytest.mark.parametrize("parallelism", ["ddp", pytest.param("fsdp", marks=pytest.mark.slow)])
def test_two_processes_train_the_weights_that_one_does(copied, shell, parallelism):
    alone = load_file(copied / ADAPTER)
    (copied / ADAPTER).unlink()
    shutil.rmtree(copied / "samples/adapters")
    change(copied, compute={"processes": 2, "parallelism": parallelism})
    client = MlflowClient(f"sqlite:///{copied}/mlflow.db")
    earlier = client.search_runs(["1"], "tags.stage = 'finetune@gapo'")
    shell("anialign", "stage", "finetune", "gapo", cwd=copied)
    together = load_file(copied / ADAPTER)
    # These start at zero, so all of them is what was learned.
    one, two = (
        torch.cat([weights[key].flatten() for key in alone if "lora_B" in key]) for weights in (alone, together)
    )
    assert (one - two).norm() < 0.01 * one.norm()
    runs = client.search_runs(["1"], "tags.stage = 'finetune@gapo'")
    assert (len(runs) - len(earlier), len(client.get_metric_history(runs[0].info.run_id, "loss"))) == (1, 4)


def test_two_processes_share_new_prompts_and_one_takes_up_the_work_of_a_killed_one(copied, load):
    clips = {path.name: path.read_bytes() for path in (copied / "artifacts/candidates/clips").glob("*.mp4")}
    shutil.rmtree(copied / "samples/clips")
    # A run of new prompts, after those that there were.
    prompts = load(path := copied / "artifacts/dataset/prompts/train.json")
    path.write_text(json.dumps(prompts + [prompts[0] | {"prompt": f"take {number}"} for number in range(12)]))
    change(copied, compute={"processes": 2, "launcher": ["env", "LAUNCHER=stand-in"]})
    with started(["anialign", "stage", "generate"], copied) as stage:
        # Each holds a claim on a batch of candidates.
        wait_for(lambda: len(list(copied.glob("samples/clips/*.mp4"))) > 1 and len(claimants(copied)) == 2, 120)
        psutil.Process(claimants(copied).pop()).kill()
        said = stage.stderr.read()
    assert (stage.returncode, "A process was lost" in said, "Traceback" in said) == (0, True, False)
    made = {path.name: path.read_bytes() for path in (copied / "artifacts/candidates/clips").glob("*.mp4")}
    assert (len(clips), len(made), clips.items() <= made.items()) == (17, 17 + 4 * 12, True)


@pytest.mark.slow
def test_sigterm_checkpoints_and_an_unreachable_mlflow_loses_no_metric(copied, shell, free_port):
    change(copied, finetune={"steps": 16, "validations": 0})
    unreachable = {
        "MLFLOW_TRACKING_URI": f"http://user:secret@127.0.0.1:{free_port()}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }
    command, journals = ["anialign", "stage", "finetune", "gapo"], copied / ".work/journals"
    with subprocess.Popen(
        command, cwd=copied, env=command_environment() | unreachable, stderr=subprocess.PIPE, text=True
    ) as stage:
        while not any(b'"step": 2' in path.read_bytes() for path in journals.glob("*/events.jsonl")):
            assert stage.poll() is None
            time.sleep(0.05)
        stage.send_signal(signal.SIGTERM)
        said = stage.stderr.read()
    assert (stage.returncode, "Stopped at step" in said, "The metrics wait" in said, "secret" in said) == (
        1,
        True,
        True,
        False,
    )

    shell(*command, cwd=copied)
    client = MlflowClient(f"sqlite:///{copied}/mlflow.db")
    resumed, stopped = client.search_runs(["1"], "tags.stage = 'finetune@gapo'")[:2]
    whole, first = (
        sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, "loss"))
        for run in (resumed, stopped)
    )
    assert ([step for step, _ in whole], whole[: len(first)]) == (list(range(1, 17)), first)
    assert (len(first) >= 2, stopped.info.status, list(journals.iterdir())) == (True, "KILLED", [])


@pytest.mark.slow
def test_the_full_run_samples_none_of_the_pilots_candidates_again(copied, shell, load):
    said = shell("anialign", "run", "--pilot", 2, "--set", "seed=5", "--set", "finetune.beta=200", cwd=copied).stdout
    report = load(copied / "reports/pilot.json")
    assert ("of 2 prompts gave a usable pair" in said, "projected to take" in said) == (True, True)
    assert len({run["beta"] for run in report["sweep"]}) == 3
    before = {path: path.stat().st_mtime_ns for path in (copied / "samples/clips").glob("*.mp4")}
    shell("anialign", "stage", "generate", cwd=copied)
    after = {path: path.stat().st_mtime_ns for path in (copied / "samples/clips").glob("*.mp4")}
    assert (before.items() <= after.items(), len(after) - len(before)) == (True, 2 * 4)
