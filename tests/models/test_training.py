import math
from dataclasses import replace

import pytest
import torch

from anialign.models.generator.cogvideox import CogVideoX
from anialign.models.generator.presets import BUNDLED, PRESETS
from anialign.models.generator.store import Request, SampleStore
from anialign.models.training import Clip, Pair, Trainer

SAMPLER, TUNING = PRESETS["cel-tiny"]


@pytest.fixture
def clips(drawn, tmp_path):
    _, prompt, image = drawn()
    samples = SampleStore(tmp_path, replace(SAMPLER, steps=4)).fetch([Request(prompt, image, n) for n in range(5)], "")
    return [Clip(tmp_path / sample.condition, tmp_path / sample.latents) for sample in samples]


@pytest.fixture
def pairs(clips):
    return [Pair(clips[0], clips[1], 1.0, 0.0), Pair(clips[2], clips[3], 0.5, 0.25)]


def trainer(objective="gapo", clips_at_once=4, **changes):
    return Trainer(
        CogVideoX(BUNDLED["cel-tiny"]), objective, replace(TUNING, pairs_per_step=2, **changes), clips_at_once, 0
    )


def flat(weights):
    return torch.cat([weight.detach().flatten() for weight in weights])


def test_the_first_loss_is_ln_2_times_the_mean_gap_weight(pairs):
    assert trainer("dpo", beta=5000).step(pairs, 1)["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert trainer("gapo", beta=5000).step(pairs, 1)["loss"] == pytest.approx(math.log(2) * 1.225007 / 2, abs=1e-4)


def test_both_sides_of_a_pair_get_the_same_noise_and_timestep(clips):
    metrics = trainer().step([Pair(clips[0], clips[0], 1, 0), Pair(clips[1], clips[1], 1, 0)], 1)
    assert metrics["winner_error"] == pytest.approx(metrics["loser_error"], rel=1e-5)


def test_how_many_clips_go_at_once_changes_nothing(pairs):
    together, apart = trainer(clips_at_once=4).step(pairs, 1), trainer(clips_at_once=1).step(pairs, 1)
    assert together == pytest.approx(apart, rel=1e-3, abs=1e-6)


def test_training_comes_to_prefer_the_winners(pairs, clips, tmp_path):
    history = (
        trainer(steps=40, learning_rate=1e-3).run(pairs, clips[4:], tmp_path / "c.pt", 30, 10, lambda _: None).history
    )
    assert sum(step["pair_accuracy"] for step in history[-10:]) / 10 > 0.8
    assert history[-1]["drift"] != 1


def test_a_resumed_run_ends_with_the_same_weights(pairs, tmp_path):
    def interrupt(metrics):
        if metrics["step"] == 3:
            raise KeyboardInterrupt

    whole, resumed, logged = trainer(steps=5), trainer(steps=5), []
    whole.run(pairs, [], tmp_path / "whole.pt", 2, 10, lambda _: None)
    with pytest.raises(KeyboardInterrupt):
        trainer(steps=5).run(pairs, [], tmp_path / "cut.pt", 2, 10, interrupt)
    resumed.run(pairs, [], tmp_path / "cut.pt", 2, 10, logged.append)
    assert [metrics["step"] for metrics in logged] == [3, 4, 5]
    assert torch.equal(flat(resumed.weights), flat(whole.weights))


@pytest.mark.parametrize(("damage", "cause"), [(math.nan, "stopped being a number at step 4"), (1, "drift reached")])
def test_divergence_stops_training_and_keeps_the_last_good_checkpoint(pairs, clips, tmp_path, damage, cause):
    diverging, good = trainer(steps=8), []

    def break_it(metrics):
        if metrics["step"] == 2:
            good.append(flat(diverging.weights))
        if metrics["step"] == 3:
            for weight in diverging.weights:
                weight.data += damage * torch.randn_like(weight)

    outcome = diverging.run(pairs, clips[4:], tmp_path / "c.pt", 2, 2, break_it)
    assert cause in outcome.stopped
    assert len(outcome.history) == 2
    assert torch.equal(flat(diverging.weights), good[0])
