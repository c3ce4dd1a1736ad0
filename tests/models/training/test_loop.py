import math
import shutil
from dataclasses import replace

import pytest
import torch

from anialign.config.settings import EvaluateSettings, FinetuneSettings, GeneratorSettings, Lora
from anialign.models.algorithms.base import Example, in_epochs, load_algorithm
from anialign.models.evaluation.gate import checks_of
from anialign.models.generators.lora.adapter import Adapter
from anialign.models.generators.spec import LazyGenerator
from anialign.models.sampling.store import Condition, Request, SampleStore
from anialign.models.training.data import StoredClip
from anialign.models.training.distributed import Distributed
from anialign.models.training.loop import Training
from anialign.models.training.trainer import Trainer


@pytest.fixture
def clips(drawn, tmp_path):
    _, prompt, image = drawn()
    store = SampleStore(tmp_path, LazyGenerator(GeneratorSettings(steps=4)))
    samples = store.fetch([Request(Condition(prompt, image), seed) for seed in range(5)], "")
    return [StoredClip(tmp_path / sample.condition, tmp_path / sample.latents) for sample in samples]


@pytest.fixture
def pairs(clips):
    return [Example((clips[0], clips[1]), (1.0, 0.0)), Example((clips[2], clips[3]), (0.5, 0.25))]


def trainer(algorithm="gapo", start=(), **changes):
    generator = LazyGenerator(GeneratorSettings())
    tuning = replace(
        generator.preset.tuning,
        **{"beta": 200, "learning_rate": 1.25e-3, "steps": 32, "pairs_per_step": 2, "strength": 1} | changes,
    )
    return Trainer(Adapter(generator.model, tuning, 0, start), load_algorithm(algorithm), tuning, 0, Distributed())


def in_twos(pairs):
    return lambda step: in_epochs(pairs, 0, step, 2)


def weights(trainer):
    return trainer.adapter.vectors[0].detach().clone()


def every(steps, max_drift=10):
    return FinetuneSettings(checkpoint_every=steps, max_drift=max_drift)


def test_the_first_loss_is_ln_2_times_the_mean_gap_weight(pairs):
    assert trainer("dpo", beta=5000).step(pairs, 1)["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert trainer("gapo", beta=5000).step(pairs, 1)["loss"] == pytest.approx(math.log(2) * 1.225007 / 2, abs=1e-4)


def test_both_sides_of_a_pair_get_the_same_noise_and_timestep(clips):
    metrics = trainer().step([Example((clips[0], clips[0]), (1, 0)), Example((clips[1], clips[1]), (1, 0))], 1)
    assert metrics["winner_error"] == pytest.approx(metrics["loser_error"], rel=1e-5)


def test_training_comes_to_prefer_the_winners(pairs, clips, tmp_path):
    learner = trainer(steps=40, learning_rate=1e-3, beta=300)
    history = Training(learner, in_twos(pairs), clips[4:], tmp_path / "c", every(30)).run().history
    assert sum(step["pair_accuracy"] for step in history[-10:]) / 10 > 0.8
    assert history[-1]["drift"] != 1


def training(pairs, folder, **options):
    return Training(trainer(steps=5, validations=0), in_twos(pairs), [], folder, every(2), **options)


def cut_short(pairs, folder, step):
    """Trains until that step has been taken, which is then saved."""

    def interrupt(metrics):
        if metrics["step"] == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training(pairs, folder, log=interrupt).run()


def steps_taken(resumed):
    """Runs the training, and returns the steps that it computed."""
    taken, backward = [], resumed.trainer.backward
    resumed.trainer.backward = lambda pairs, step: taken.append(step) or backward(pairs, step)
    resumed.run()
    return taken


@pytest.mark.parametrize(
    ("cut", "repeated"),
    [("killed", [3, 4, 5]), ("told", [4, 5]), ("damaged", [1, 2, 3, 4, 5]), ("unnumbered", [4, 5])],
)
def test_a_resumed_run_ends_with_the_same_weights_and_the_whole_curve(pairs, tmp_path, cut, repeated):
    curve, logged = [], []
    whole = training(pairs, tmp_path / "whole", log=curve.append)
    whole.run()
    cut_short(pairs, tmp_path / "cut", 3)
    [checked], [paused] = (list(tmp_path.glob(f"cut/*.{suffix}")) for suffix in ("pt", "paused"))
    if cut in ("killed", "damaged"):
        paused.unlink()
    if cut == "damaged":
        with checked.open("r+b") as file:
            file.seek(100_000)
            file.write(b"rot")
    if cut == "unnumbered":
        # As version 0.1 named them.
        for path in (checked, paused):
            path.rename(path.with_stem("checkpoint"))
    resumed = training(pairs, tmp_path / "cut", log=logged.append)
    assert (steps_taken(resumed), logged) == (repeated, curve)
    assert torch.equal(weights(resumed.trainer), weights(whole.trainer))


def test_training_that_runs_out_of_time_validates_its_last_step_and_takes_no_more_on_resuming(pairs, clips, tmp_path):
    def limited():
        figures = {"validation_gain": 0.1}
        limit = FinetuneSettings(most_hours=1e-9)
        return Training(trainer(steps=9), in_twos(pairs), clips[4:], tmp_path / "c", limit, validate=lambda _: figures)

    outcome = limited().run()
    assert (outcome.kept, outcome.figures["validation_gain"]) == (1, 0.1)
    assert "finetune.most_hours" in outcome.stopped
    assert steps_taken(limited()) == []


def test_an_old_pause_does_not_rewind_training(pairs, tmp_path):
    cut_short(pairs, tmp_path / "old", 1)
    cut_short(pairs, tmp_path / "new", 5)
    next(tmp_path.glob("new/*.paused")).unlink()
    shutil.copyfile(next(tmp_path.glob("old/*.paused")), tmp_path / "new/checkpoint.paused")
    assert steps_taken(training(pairs, tmp_path / "new")) == [5]


def test_a_step_that_is_interrupted_in_its_validation_is_kept_and_validated_later(pairs, clips, tmp_path):
    def validated(name, fails_at=None):
        def validate(step):
            if int(step) == fails_at:
                raise KeyboardInterrupt
            return {"validation_gain": 1 / int(step)}

        return Training(
            trainer(steps=4, validations=2), in_twos(pairs), clips[4:], tmp_path / name, every(9), validate=validate
        )

    whole, resumed = validated("whole"), validated("cut")
    assert whole.run().kept == 2
    with pytest.raises(KeyboardInterrupt):
        validated("cut", fails_at=2).run()
    assert (steps_taken(resumed), resumed.history) == ([3, 4], whole.history)
    assert torch.equal(weights(resumed.trainer), weights(whole.trainer))


@pytest.mark.parametrize(("damage", "cause"), [(math.nan, "stopped being a number at step 4"), (1, "drift reached")])
def test_divergence_stops_training_and_keeps_the_last_good_checkpoint(pairs, clips, tmp_path, damage, cause):
    diverging, good = trainer(steps=8), []

    def break_it(metrics):
        if metrics["step"] == 2:
            good.append(weights(diverging))
        if metrics["step"] == 3:
            diverging.adapter.vectors[0].data += damage * torch.randn_like(good[0])
            diverging.adapter.apply()

    outcome = Training(diverging, in_twos(pairs), clips[4:], tmp_path / "c", every(2, max_drift=2), break_it).run()
    assert cause in outcome.stopped
    assert outcome.kept == 2
    assert torch.equal(weights(diverging), good[0])


@pytest.mark.parametrize(
    ("gains", "motions", "must_improve", "kept"),
    [
        ([0.1, 0.3, 0.2], [1, 1, 1], False, 2),
        ([0.1, 0.3, 0.2], [1, 0.5, 1], False, 3),
        ([-0.2, 0.005, -0.1], [1, 1, 1], False, 2),
        ([-0.2, 0.005, -0.1], [1, 1, 1], True, 0),
    ],
)
def test_the_checkpoint_is_chosen_on_validation(pairs, tmp_path, gains, motions, must_improve, kept):
    chosen = trainer(steps=3, validations=3)
    seen = {0: weights(chosen)}

    def validate(folder):
        step = int(folder)
        seen[step] = weights(chosen)
        return {"validation_gain": gains[step - 1], "validation_error": 0.01, "validation_motion": motions[step - 1]}

    outcome = Training(
        chosen, in_twos(pairs), [], tmp_path / "c", every(9), validate=validate, must_improve=must_improve
    ).run()
    assert outcome.kept == kept
    assert torch.equal(weights(chosen), seen[kept])


def test_a_model_trained_until_it_breaks_is_refused_for_its_drift(pairs, clips, tmp_path):
    unwatched = every(30, max_drift=1e9)
    outcome = Training(
        trainer(beta=1, steps=30, learning_rate=5e-3), in_twos(pairs), clips[4:], tmp_path / "c", unwatched
    ).run()
    results = {"reward_gain": {"low": None}, "prompts": 1, "harms": {}, "drift": outcome.history[-1]["drift"]}
    [failed] = [check for check in checks_of(results, EvaluateSettings()) if check.outcome == "failed"]
    assert "past evaluate.max_drift" in failed.finding


def test_a_later_round_starts_from_the_adapter_before_and_takes_it_as_reference(pairs, tmp_path):
    first = trainer(learning_rate=1e-2)
    before = first.step(pairs, 10)
    first.adapter.save([tmp_path / "first.safetensors"])
    second = trainer("dpo", start=[Lora(file=str(tmp_path / "first.safetensors"))])
    assert torch.equal(weights(second), weights(first))
    metrics = second.step(pairs, 10)
    assert metrics["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert metrics["winner_error"] != pytest.approx(before["winner_error"], rel=1e-3)
