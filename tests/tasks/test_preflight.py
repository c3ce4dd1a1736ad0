"""Each planted fault is found before any candidate is sampled."""

import re
import shutil
import stat
from collections import namedtuple

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from anialign import Condition, Generator, workspace
from anialign.config.params import read_settings
from anialign.demo.dataset import write_demo_data
from anialign.errors import UserError
from anialign.io.images import write_png
from anialign.tasks.runtime import preflight as module
from anialign.tasks.runtime.launching import launch
from anialign.tasks.runtime.plan import Plan
from anialign.tasks.runtime.preflight import preflight

NO_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
WAN = {"generator": {"model": "wan2.2-5b"}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shell):
    folder = tmp_path_factory.mktemp("preflight")
    write_demo_data(folder / "data", {"train": 1}, {"train": 2, "validation": 1, "test": 1})
    shell("anialign", "init", folder)
    return folder


@pytest.fixture
def settings(folder, monkeypatch):
    monkeypatch.chdir(folder)
    save_file({f"transformer.nowhere.lora_{side}.weight": torch.ones(2, 2) for side in "AB"}, "other.safetensors")
    return lambda *changes: read_settings(workspace.PARAMS).changed({k: v for one in changes for k, v in one.items()})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        pytest.param(WAN, "wan2.2-5b needs a GPU", marks=NO_GPU),
        ({"compute": {"launcher": ["srnu"]}}, "starts with srnu, but there is no such program"),
        ({"compute": {"parallelism": "fsdp", "processes": 8}}, "Set finetune.pairs_per_step=8"),
        ({"evaluate": {"network": "data"}}, "evaluate.network must be a timm model"),
        ({"evaluate": {"render": {"loras": [{"file": "other.safetensors"}]}}}, "other.safetensors"),
        ({"evaluate": {"vbench": ["no-such-python"]}}, "evaluate.vbench starts with no-such-python"),
        ({"evaluate": {"videoscore": {"model": "data"}}}, "holds no instruction"),
    ],
)
def test_a_fault_is_found_when_a_run_opens_and_again_by_a_bare_stage(settings, changes, cause):
    with pytest.raises(UserError, match=cause):
        preflight(settings(changes), ["features", "generate"])
    with pytest.raises(UserError, match=cause):
        launch(settings(changes), ["generate"])
    assert not list(workspace.SAMPLES.glob("*/*"))


@pytest.mark.parametrize(
    ("pictures", "changes", "cause"),
    [
        ("{0},{0}", {}, "prompts.csv: 'a late row': cel-tiny takes no last frame"),
        (",", {}, "prompts.csv: 'a late row': cel-tiny needs a first frame"),
        (",", WAN | {"evaluate": {"vbench": ["python"]}}, "vbench needs start images.*'a late row' has none"),
    ],
)
def test_a_test_prompt_that_cannot_be_used_is_refused_before_anything_runs(
    settings, tmp_path, monkeypatch, pictures, changes, cause
):
    checked = settings(changes)
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy"))
    write_png(workspace.DATA / "late.png", np.full((64, 64, 3), 90, np.uint8))
    workspace.PROMPTS.write_text(f"prompt,image,last_image,split\na late row,{pictures.format('late.png')},test\n")
    with pytest.raises(UserError, match=cause):
        preflight(checked, ["features", "generate"])


@NO_GPU
def test_a_machine_with_no_gpu_can_still_train_the_reward_or_send_the_work_away(settings):
    assert preflight(settings(WAN), ["features", "reward"]) is None
    assert preflight(settings(WAN), ["generate"], on_workers=True) is None


@NO_GPU
def test_the_library_does_not_run_a_large_model_on_the_cpu_unasked():
    with pytest.raises(UserError, match=r'needs a GPU.*device="cpu"'):
        Generator("wan2.2-5b").sample(Condition("a girl waves", "start.png"))


@NO_GPU
def test_an_old_driver_is_named(settings, tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 535.104.05\n")
    program.chmod(stat.S_IRWXU)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(UserError, match=r"driver 535\.104\.05"):
        preflight(settings(WAN), ["generate"])


def test_too_little_memory_or_disk_is_refused(settings, monkeypatch):
    on_cpu = settings(WAN, {"compute": {"cpu": True, "processes": 8}})
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "16000")
    with pytest.raises(UserError, match=r"8 processes of wan2\.2-5b need about .* and there is 16\.8 GB"):
        preflight(on_cpu, ["generate"])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1e7))
    with pytest.raises(UserError, match="10 MB is free"):
        preflight(on_cpu, ["generate"], on_workers=True)


def test_weights_that_cannot_be_fetched_stop_the_run_before_its_job_is_queued(settings, monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no route to the hub")

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    with pytest.raises(UserError, match=r"Wan2\.2-TI2V-5B.*no route to the hub"):
        preflight(settings(WAN, {"compute": {"launcher": ["env"]}}), ["generate"])


def test_too_few_prompts_for_any_promotion_are_said_at_once(settings, capsys):
    preflight(settings(WAN), ["generate"], on_workers=True)
    assert "Nothing can be promoted with 1 test prompts" in capsys.readouterr().err
    assert not list(module.promotion_obstacles({"test": 20, "validation": 1}))


def test_the_plan_for_a_named_card_agrees_with_the_step_that_was_measured_on_it(settings):
    fixed = {"finetune": {"steps": 1000, "pairs_per_step": 1, "validations": 0}}
    for model, measured_step in (("cogvideox-5b", 8.7), ("wan2.2-a14b", 37.6)):
        plan = Plan(settings({"generator": {"model": model}}, fixed)).described()
        hours = float(re.search(r"finetune +([\d.]+) hours", plan)[1])
        assert ("on an H100" in plan, hours) == (True, pytest.approx(measured_step * 1000 / 3600, rel=0.2))


def test_a_dry_run_warns_of_too_few_prompts_and_refuses_those_that_the_model_cannot_take(folder, shell):
    assert "Nothing can be promoted with 1 test prompts" in shell("anialign", "run", "--dry-run", cwd=folder).stderr
    refused = shell("anialign", "run", "--dry-run", "--set", "generator.model=wan2.1-flf2v", cwd=folder, status=2)
    assert "It cannot take 4 of the table's rows" in refused.stderr


@NO_GPU
def test_a_run_with_no_gpu_stops_before_its_first_stage(folder, shell):
    said = shell("anialign", "run", "--set", "generator.model=wan2.2-5b", cwd=folder, status=2).stderr
    assert ("needs a GPU" in said, "▸" in said, "Traceback" in said) == (True, False, False)


@pytest.mark.parametrize("compute", ["{}", pytest.param("{processes: 2, parallelism: fsdp}", marks=pytest.mark.slow)])
def test_a_rehearsal_takes_every_stage_leaves_no_clip_and_gives_the_plan_its_times(
    folder, shell, load, tmp_path, compute
):
    copy = shutil.copytree(folder, tmp_path / "copy", symlinks=True)
    said = shell("anialign", "check", "--set", f"compute={compute}", cwd=copy).stdout
    report = load(copy / workspace.REHEARSAL)
    assert (report["processes"], list(report["peak_bytes"])) == (
        1 + ("2" in compute),
        ["sampling", "training", "evaluation"],
    )
    assert min(report["pace"][name] for name in ("training_pass", "score", "measure", "start")) > 0
    assert ("as rehearsed" in said, "Nothing can be promoted" in said) == (True, True)
    assert not [*copy.glob("samples/*/*"), *copy.glob(".work/rehearsal")]
