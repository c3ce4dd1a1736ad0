"""Stages over several processes, and through a launcher."""

import signal
import subprocess
import time

import pytest
import torch
from hypothesis import given, strategies
from mlflow import MlflowClient
from safetensors.torch import load_file

from anialign.params import read_settings, write_settings
from anialign.shares import Share
from anialign.workspace import command_environment

ADAPTER = "artifacts/adapters/gapo/pytorch_lora_weights.safetensors"


def change(folder, **changes):
    write_settings(folder / "params.yaml", read_settings(folder / "params.yaml").changed(changes))


@given(strategies.integers(0, 50), strategies.lists(strategies.integers(1, 5), min_size=1, max_size=4))
def test_shares_cover_the_work_once_however_many_devices_each_machine_has(count, devices):
    parts = [Share(m, len(devices)).part(Share(d, own)) for m, own in enumerate(devices) for d in range(own)]
    assert [item for part in parts for item in part.of(range(count))] == list(range(count))


@pytest.mark.parametrize("parallelism", ["ddp", "fsdp"])
def test_two_processes_train_the_weights_that_one_does(copied, shell, parallelism):
    alone = load_file(copied / ADAPTER)
    (copied / ADAPTER).unlink()
    change(copied, compute={"processes": 2, "parallelism": parallelism})
    client = MlflowClient(f"sqlite:///{copied}/mlflow.db")
    earlier = client.search_runs(["1"], "run_name = 'finetune@gapo'")
    shell("anialign", "stage", "finetune", "gapo", cwd=copied)
    together = load_file(copied / ADAPTER)
    # These start at zero, so all of them is what was learned.
    one, two = (
        torch.cat([weights[key].flatten() for key in alone if "lora_B" in key]) for weights in (alone, together)
    )
    assert (one - two).norm() < 0.01 * one.norm()
    runs = client.search_runs(["1"], "run_name = 'finetune@gapo'")
    assert (len(runs) - len(earlier), len(client.get_metric_history(runs[0].info.run_id, "loss"))) == (1, 4)


def test_a_candidate_is_the_same_whichever_shard_made_it(copied, shell):
    clips = {path: path.read_bytes() for path in (copied / "artifacts/candidates/clips").iterdir()}
    for path in (copied / "samples/clips").iterdir():
        path.unlink()
    change(copied, compute={"processes": 3, "launcher": ["env", "LAUNCHER=stand-in"]})
    shell("anialign", "stage", "generate", cwd=copied)
    assert len(clips) > 8
    assert {path: path.read_bytes() for path in clips} == clips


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
    resumed, stopped = client.search_runs(["1"], "run_name = 'finetune@gapo'")[:2]
    whole, first = (
        sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, "loss"))
        for run in (resumed, stopped)
    )
    assert ([step for step, _ in whole], whole[: len(first)]) == (list(range(1, 17)), first)
    assert (len(first) >= 2, stopped.info.status, list(journals.iterdir())) == (True, "KILLED", [])


def test_the_full_run_samples_none_of_the_pilots_candidates_again(copied, shell, load):
    said = shell("anialign", "run", "--pilot", 2, "--set", "seed=5", cwd=copied).stdout
    report = load(copied / "reports/pilot.json")
    assert ("of 2 prompts gave a usable pair" in said, "projected to take" in said) == (True, True)
    assert len({run["beta"] for run in report["sweep"]}) == 3
    before = {path: path.stat().st_mtime_ns for path in (copied / "samples/clips").glob("*.mp4")}
    shell("anialign", "stage", "generate", cwd=copied)
    after = {path: path.stat().st_mtime_ns for path in (copied / "samples/clips").glob("*.mp4")}
    assert (before.items() <= after.items(), len(after) - len(before)) == (True, 2 * 4)
