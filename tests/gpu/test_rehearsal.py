"""Sampling, tiled decoding, the reward, training, evaluation and the export, with random weights and no network.

`make test-gpu` runs these at full size. Otherwise they are tiny, and need no GPU.
"""

import os
import shutil

import pytest
import torch
from random_networks import FULL_SIZE, write_full_size_pipeline, write_judging_networks
from safetensors.torch import load_file
from tiny_pipelines import SHAPE, tiny_pipeline

from anialign import Condition
from anialign.config.settings import GeneratorSettings, Settings
from anialign.demo.drawing import start_image
from anialign.demo.scene import Scene
from anialign.io.images import write_png
from anialign.models.generators import costs
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.training.distributed import Distributed
from anialign.reports.summary import rehearsal_summary
from anialign.tasks.rehearse import FOLDER, rehearse

AT_FULL_SIZE = "ANIALIGN_FULL_SIZE" in os.environ


@pytest.fixture(scope="module")
def judging(tmp_path_factory):
    assert torch.cuda.is_available() or not AT_FULL_SIZE, "`make test-gpu` needs a GPU that torch can use."
    return write_judging_networks(tmp_path_factory.mktemp("judging"), 12 if AT_FULL_SIZE else 1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANIALIGN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: pytest.fail(f"{name} is on the hub"))
    yield tmp_path
    # A full-size model and its cast copy take 35 GB.
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("model", FULL_SIZE)
def test_every_gpu_stage_runs_and_exports_an_adapter_that_has_learned(model, judging, folder):
    if AT_FULL_SIZE:
        write_full_size_pipeline(model, folder / model)
    else:
        tiny_pipeline(model).save_pretrained(folder / model)
    generator = {"model": str(folder / model)} | ({} if AT_FULL_SIZE else SHAPE)
    scene, settings = Scene.numbered(4), Settings().changed(judging | {"generator": generator})
    write_png(folder / "start.png", start_image(scene))

    report = rehearse(settings, Condition(scene.prompt, folder / "start.png"), Distributed())

    print(f"\n{model}: {rehearsal_summary(report)}")
    [exported] = (FOLDER / "0/export").glob("*.safetensors")
    ups = [weight for name, weight in load_file(exported).items() if "lora_B" in name or "lora_up" in name]
    assert ups and all(weight.isfinite().all() for weight in ups) and any(weight.any() for weight in ups)
    assert min(report["pace"][name] for name in ("training_pass", "score", "measure")) > 0
    if AT_FULL_SIZE:
        made, released = GeneratorSpec(settings.generator), GeneratorSpec(GeneratorSettings(model=model))
        weights = sum(weight.numel() for weight in made.parts().skeleton().parameters())
        assert weights == pytest.approx(released.preset.parameters, rel=0.05)
        assert costs.tokens(made.preset, made.sampler) == costs.tokens(released.preset, released.sampler)
