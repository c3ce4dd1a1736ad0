"""Training with β, the rate and the strength left empty."""

from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from anialign.config.params import read_changes
from anialign.config.settings import FinetuneSettings, GeneratorSettings, Lora, Settings
from anialign.demo.drawing import start_image
from anialign.demo.rescaling import rescale
from anialign.demo.scene import Scene
from anialign.io.images import write_png
from anialign.models.algorithms.base import Example, in_epochs, load_algorithm
from anialign.models.generators import FAMILIES
from anialign.models.generators.base import Shortcuts, Tuning
from anialign.models.generators.cogvideox import CEL_TINY
from anialign.models.generators.lora.adapter import Adapter
from anialign.models.generators.recognition import load_family
from anialign.models.generators.spec import GeneratorSpec, LazyGenerator
from anialign.models.sampling.store import Condition, Request, SampleStore
from anialign.models.training import steering
from anialign.models.training.data import StoredClip
from anialign.models.training.distributed import Distributed
from anialign.models.training.loop import Training
from anialign.models.training.selection import next_strength
from anialign.models.training.trainer import Trainer


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, scene = tmp_path_factory.mktemp("clips"), Scene.numbered(4)
    write_png(folder / "start.png", start_image(scene))
    requests = [Request(Condition(scene.prompt, folder / "start.png"), seed) for seed in range(5)]
    samples = SampleStore(folder, LazyGenerator(GeneratorSettings(steps=4))).fetch(requests, "")
    return [StoredClip(folder / sample.condition, folder / sample.latents) for sample in samples]


def training(clips, folder, model="cel-tiny", algorithm="gapo", start=(), validate=None, log=lambda _: None, **changes):
    tuning = replace(Tuning(steps=24, pairs_per_step=1, rank=8, validations=1), **changes)
    adapter = Adapter(LazyGenerator(GeneratorSettings(model=str(model))).model, tuning, 0, start)
    trainer = Trainer(adapter, load_algorithm(algorithm), tuning, 0, Distributed())
    pairs = [Example((clips[0], clips[1]), (1.0, 0.0)), Example((clips[2], clips[3]), (0.5, 0.25))]
    watch = FinetuneSettings(max_drift=10)
    return Training(trainer, lambda step: in_epochs(pairs, 0, step, 1), clips[4:], folder, watch, log, validate)


def test_no_preset_has_a_beta_a_rate_or_steps_and_the_papers_values_are_used_as_they_are():
    tunings = [preset.tuning for family in FAMILIES for preset in load_family(family).presets.values()]
    assert {(tuning.beta, tuning.learning_rate, tuning.steps) for tuning in tunings} == {(None, None, 0)}
    paper = Settings().changed(read_changes("paper"))
    tuning = GeneratorSpec(paper.generator).tuning(paper, Shortcuts(), "gapo", 2000)
    assert (tuning.beta, tuning.learning_rate, tuning.steps, tuning.strength, tuning.least_noise) == (
        5000,
        1e-5,
        1000,
        1,
        0,
    )


def test_steps_follow_the_data():
    generator = GeneratorSpec(GeneratorSettings(model="wan2.2-a14b"))
    few, some, many = (generator.tuning(Settings(), Shortcuts(), "gapo", pairs) for pairs in (8, 216, 864))
    assert few.steps < some.steps == many.steps / 4
    assert some.steps * some.pairs_per_step / 216 <= 4


@pytest.mark.parametrize(("factor", "first_rate"), [(1, 1e-8), (40, 1e-5)])
def test_it_ends_near_its_distance_from_any_first_rate_and_on_a_rescaled_model(
    clips, tmp_path, monkeypatch, factor, first_rate
):
    monkeypatch.setattr(steering, "FIRST_RATE", first_rate)
    rescale(CEL_TINY, tmp_path / "model", factor)
    history = training(clips, tmp_path / "work", tmp_path / "model").run().history
    assert 0.5 < history[-1]["distance"] / steering.DISTANCE < 2
    assert sum(step["pair_accuracy"] for step in history[-8:]) >= 6


def test_a_rescaled_model_denoises_alike_but_learns_less_at_a_rate_that_is_set(clips, tmp_path):
    rescale(CEL_TINY, tmp_path / "model", 8)
    errors, distances = [], []
    for number, model in enumerate((CEL_TINY, tmp_path / "model")):
        fixed = training(clips, tmp_path / f"{number}", model, steps=3, learning_rate=1e-3, beta=200, targets=("to_q",))
        errors.append(fixed.trainer.held_out_error(clips[4:]))
        assert not {"beta", "learning_rate", "distance"} & fixed.run().history[-1].keys()
        distances.append(fixed.trainer.distance(clips[4:]))
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)
    assert distances[1] < distances[0] / 20


def peaked_at(best, tried):
    def validate(folder):
        tried.append(strength := float(folder.partition("-")[2] or 1))
        return {"validation_gain": strength * (2 * best - strength)}

    return validate


@pytest.mark.parametrize("cut", [4, "strength"])
def test_a_resumed_run_steers_and_chooses_as_an_unbroken_one_and_repeats_no_validation(clips, tmp_path, cut):
    def interrupt(metrics):
        if metrics["step"] == cut or any(key.startswith(f"{cut}_0.4") for key in metrics):
            raise KeyboardInterrupt

    all_tried, tried = [], []
    whole = training(clips, tmp_path / "whole", steps=6, validate=peaked_at(0.4, all_tried))
    with pytest.raises(KeyboardInterrupt):
        training(clips, tmp_path / "cut", steps=6, validate=peaked_at(0.4, tried), log=interrupt).run()
    resumed = training(clips, tmp_path / "cut", steps=6, validate=peaked_at(0.4, tried))
    assert (resumed.run(), tried) == (whole.run(), all_tried)
    assert torch.equal(resumed.trainer.adapter.vectors[0], whole.trainer.adapter.vectors[0])


@pytest.mark.parametrize(("best", "chosen"), [(0.24, 0.25), (0.7, 0.65), (1.05, 1), (3, 1.5)])
def test_the_strength_is_searched_until_the_gain_falls(best, chosen):
    tried, validate = {}, peaked_at(best, [])
    while strength := next_strength(tried) if tried else 1:
        tried[strength] = validate(f"9-{strength}")
    assert max(tried, key=lambda strength: tried[strength]["validation_gain"]) == chosen
    assert min(tried) > min(chosen, 1) / 2


def test_a_strength_that_loses_motion_gives_way_to_a_weaker_one(clips, tmp_path):
    def validate(folder):
        strength = float(folder.partition("-")[2] or 1)
        return {"validation_gain": strength, "validation_motion": 1 - strength / 10}

    assert training(clips, tmp_path, steps=2, validate=validate).run().strength == 0.4


def test_weights_that_drift_too_far_before_any_checkpoint_are_rescued_by_a_lower_strength(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(steering, "DISTANCE", 4)
    overtrained = training(clips, tmp_path, steps=2, validate=peaked_at(1, []))
    overtrained.settings = FinetuneSettings(max_drift=2)
    outcome = overtrained.run()
    assert ("drift reached" in outcome.stopped, outcome.kept, outcome.strength < 1) == (True, 2, True)
    assert 1 < outcome.figures["drift"] <= 2


def test_the_chosen_strength_is_folded_into_the_file_and_a_later_round_scales_only_its_own_change(clips, tmp_path):
    def saved(trained, name, strength):
        trained.trainer.adapter.save([tmp_path / name], strength)
        return load_file(tmp_path / name)

    first = training(clips, tmp_path / "first", steps=2, validate=peaked_at(0.4, []))
    outcome = first.run()
    full, chosen = saved(first, "full", 1), saved(first, "chosen.safetensors", outcome.strength)
    for key, tensor in full.items():
        torch.testing.assert_close(chosen[key], tensor * (0.4 if "lora_B" in key else 1))
    assert 1 < outcome.figures["drift"] < outcome.history[-1]["drift"]

    second = training(clips, tmp_path / "second", steps=2, start=[Lora(file=str(tmp_path / "chosen.safetensors"))])
    second.run()
    for strength, same in ((0, True), (1, False)):
        assert all(torch.equal(tensor, chosen[key]) for key, tensor in saved(second, "next", strength).items()) == same


def test_sft_passes_each_winner_once_and_nothing_else(clips):
    class Data:
        seed, pairs = 0, [Example((clips[0], clips[1]), (1.0, 0.0))]

    trainer, passes = training(clips, None, algorithm="sft").trainer, []
    trainer.model.experts[0].register_forward_hook(lambda _, __, output: passes.append(len(output[0])))
    trainer.step(trainer.algorithm.batch(Data, 1, 3), 1)
    assert passes == [3]
