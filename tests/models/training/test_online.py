"""The built-in online algorithm."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from anialign import Condition, Example, Generator, train
from anialign.config.settings import GeneratorSettings
from anialign.models.algorithms.online import Online
from anialign.models.generators.spec import LazyGenerator


def advantages(*groups, motion_floor=0.9):
    examples = [Example((None,) * len(rewards), rewards, acting) for rewards, acting in groups]
    data = SimpleNamespace(rollouts=lambda *_: examples, group_size=3, motion_floor=motion_floor)
    return [example.rewards for example in Online().batch(data, 1, len(groups))[: len(groups)]]


def test_advantages_are_leads_within_a_group_over_one_deviation_for_all_groups():
    wide, narrow = advantages(((0.9, 0.6, 0.3), (1, 1, 1)), ((0.3, 0.2, 0.1), (1, 1, 1)))
    deviation = np.sqrt((2 * 0.3**2 + 2 * 0.1**2) / 6)
    np.testing.assert_allclose([wide, narrow], np.array([[0.3, 0, -0.3], [0.1, 0, -0.1]]) / deviation, atol=1e-9)


def test_a_clip_that_hardly_moves_is_never_learned_from_as_a_good_one():
    group = (0.9, 0.6, 0.3), (0.1, 1, 1)
    [(still, good, _)], [(unguarded, *_)] = advantages(group), advantages(group, motion_floor=0)
    assert still < 0 < good
    assert unguarded > 0


def test_the_error_is_that_of_the_clean_latents_over_its_mean_size():
    model = LazyGenerator(GeneratorSettings()).model
    condition = model.encode("a boy jumps up", np.zeros((64, 64, 3), np.uint8))
    stream = torch.Generator().manual_seed(0)
    clean, noise = (model.begin(condition, [stream])[0] for _ in range(2))
    position = torch.tensor([0.7], dtype=torch.float64)
    scheduler = model.parts.architecture("scheduler").from_config(model.parts.config("scheduler"))
    noise_share = float(1 - scheduler.alphas_cumprod[model.timesteps_at(position)])
    # With v-prediction, the clean latents are missed by the root of that share times the error in v.
    missed = noise_share**0.5 * model.residuals(clean, condition, noise, position)
    expected = missed.square().mean() / missed.abs().mean()
    assert model.clean_errors(clean, condition, noise, position).item() == pytest.approx(expected.item(), rel=1e-3)


def test_it_learns_with_no_candidates_and_no_values_set(drawn, brightness, tmp_path):
    conditions = [Condition(*drawn(number)[1:]) for number in (4, 7)]
    base = Generator("cel-tiny", steps=3, guidance=1, store=tmp_path / "store")
    settings = {"finetune": {"steps": 6, "pairs_per_step": 1}, "mine": {"motion_floor": 0}}
    tuned = train(base, brightness, conditions, tmp_path / "adapter", algorithm="online", settings=settings)
    assert not list(tmp_path.glob("store/clips/*"))
    before, after = ([one.frames.mean() for one in model.sample(conditions * 4, range(8))] for model in (base, tuned))
    assert (np.array(after) > before).sum() >= 7
