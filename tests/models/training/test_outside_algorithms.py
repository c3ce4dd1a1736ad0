"""Algorithms from outside the package, trained on cel-tiny through the library."""

import pytest
import torch

from anialign import Algorithm, Condition, Example
from anialign.config.settings import GeneratorSettings, Settings
from anialign.errors import PluginError
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.spec import LazyGenerator
from anialign.models.sampling.candidates import sample_candidates, score_groups
from anialign.models.sampling.mining import mine_pairs
from anialign.models.sampling.store import SampleStore
from anialign.models.training.distributed import Distributed
from anialign.models.training.finetuning import Finetuning

SETTINGS = Settings().changed(
    {
        "generate": {"candidates": 2},
        "mine": {"min_gap": 0, "motion_floor": 0},
        "finetune": {"steps": 3, "pairs_per_step": 2, "learning_rate": 0.02, "validations": 0, "checkpoint_every": 1},
    }
)


class Online(Algorithm):
    """Weights the errors of three fresh clips by how far each one's reward is above their mean."""

    def __init__(self):
        self.batches, self.shapes = {}, set()

    def batch(self, data, step, size):
        examples = data.rollouts(step, size, 3)
        self.batches[step] = [(example.rewards, [clip.load()[0] for clip in example.clips]) for example in examples]
        return examples

    def loss(self, policy, reference, rewards, beta):
        self.shapes |= {policy.shape, reference.shape, rewards.shape}
        return beta * ((rewards - rewards.mean(dim=1, keepdim=True)) * (policy - reference)).sum(dim=1)


@pytest.fixture
def training_with(drawn, brightness, tmp_path):
    conditions, folder = [Condition(*drawn(number)[1:]) for number in (4, 7)], tmp_path / "samples"

    def training(algorithm, work="work", log=lambda _: None, **changes):
        generator = LazyGenerator(GeneratorSettings(steps=2))
        candidates = sample_candidates(SampleStore(folder, generator), conditions, [], SETTINGS, Shortcuts(), None)
        pairs, _ = mine_pairs(score_groups(candidates.groups, folder, brightness.model), SETTINGS.mine)
        inputs = folder, candidates, pairs, brightness.model, Shortcuts(), SETTINGS.changed({"finetune": changes})
        return Finetuning(generator, algorithm, *inputs).training(tmp_path / work, Distributed(), log)

    return training


def weights(training):
    return training.trainer.adapter.vectors[0].detach().clone()


def test_an_online_algorithm_learns_from_fresh_ranked_clips_and_resumes_to_the_same_weights(training_with):
    def interrupt(metrics):
        if metrics["step"] == 2:
            raise KeyboardInterrupt

    whole = training_with(online := Online(), "whole")
    before = weights(whole)
    whole.run()
    assert not torch.equal(weights(whole), before)
    assert online.shapes == {(2, 3)}
    rewards = [rewards for batch in online.batches.values() for rewards, _ in batch]
    assert len(set(rewards)) == 3 * 2
    assert all(best > middle > worst for best, middle, worst in rewards)

    with pytest.raises(KeyboardInterrupt):
        training_with(Online(), "cut", interrupt).run()
    resumed = training_with(later := Online(), "cut")
    resumed.run()
    assert list(later.batches) == [3]
    assert torch.equal(weights(resumed), weights(whole))

    training_with(idle := Online(), "idle", learning_rate=1e-30, steps=2).run()
    first, second = ([algorithm.batches[step][0][0] for algorithm in (online, idle)] for step in (1, 2))
    assert (first[0] == first[1], second[0] == second[1]) == (True, False), "rollouts come from the adapter as it is"


def test_a_second_call_for_rollouts_in_a_step_leaves_the_clips_of_the_first(training_with):
    changed = []

    class Twice(Online):
        def batch(self, data, step, size):
            [example] = data.rollouts(step, 1, 2)
            before = example.clips[0].load()[0].clone()
            more = data.rollouts(step, 2, 2)
            changed.append(not torch.equal(example.clips[0].load()[0], before))
            return [example, *more]

    training_with(Twice()).run()
    assert changed == [False] * 3


def test_a_rollout_that_is_nan_is_not_trained_on(training_with):
    def overflow(_module, _inputs, output):
        if len(output) == 2 * 3:
            output[1] = float("nan")

    training = training_with(online := Online(), steps=1)
    training.trainer.adapter.model.experts[0].proj_out.register_forward_hook(overflow)
    training.run()
    assert [len(clips) for _, clips in online.batches[1]] == [2, 3]
    assert all(latents.any() for _, clips in online.batches[1] for latents in clips)


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"loss": lambda *_: 1 / 0}, r"raised ZeroDivisionError.*test_outside_algorithms.py, line \d+.* in its loss"),
        ({"loss": lambda _, policy, *__: policy.mean()}, "a value for each of the 2 examples"),
        ({"loss": lambda _, __, reference, *___: reference[:, 0]}, "computed from `policy`"),
        ({"loss": lambda *_: None}, "returned None as its loss"),
        ({"loss": lambda _, policy, *__: (-policy[:, 0]).log()}, r"returned \[nan, nan\] as its loss"),
        ({"loss": lambda _, policy, old, *__: (policy - old)[:, 0].abs().sqrt()}, "gradient is no number"),
        ({"batch": lambda *_: 1 / 0}, "raised ZeroDivisionError.* at step 1"),
        ({"batch": lambda *_: []}, "gave no list of anialign.Example at step 1"),
        ({"batch": lambda *_: ["a clip"]}, "gave no list of anialign.Example at step 1"),
        ({"batch": lambda *_: [Example((), ())]}, "at step 1, an example with 0 clips and 0 rewards"),
        ({"batch": lambda _, data, *__: [Example(data.pairs[0].clips, (1,))]}, "an example with 2 clips and 1 rewards"),
    ],
)
def test_an_algorithm_that_raises_or_returns_nonsense_is_named(training_with, methods, cause):
    broken = type("Broken", (Algorithm,), {"loss": lambda _, policy, *__: policy[:, 0]} | methods)
    with pytest.raises(PluginError, match=f"(?i)The algorithm broken .*{cause}"):
        training_with(broken()).run()
