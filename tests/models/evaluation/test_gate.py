import numpy as np
import pytest

from anialign.config.settings import EvaluateSettings, RewardSettings
from anialign.demo.animation import Faults, animate
from anialign.demo.drawing import start_image
from anialign.demo.scene import FPS, Scene
from anialign.io.files import file_digest
from anialign.io.images import write_png
from anialign.io.video import write_video
from anialign.models.evaluation.gate import objections
from anialign.models.evaluation.measuring import Case, measure
from anialign.models.evaluation.metrics.catalogue import MEASURES
from anialign.models.evaluation.results import compared
from anialign.models.evaluation.study import study_results
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import CompositeReward


def reasons(variant, baseline, **more):
    return objections(compared(variant, baseline, MEASURES) | {"drift": 1.2, **more}, 0.95, 2)


def simulated(rng, reward_gain=0.0, prompts=64):
    """Two models that differ by noise alone, several times each tolerance, and by the gain."""
    baseline = {name: rng.gamma(16, 1 / 32, (prompts, 1)) for name in MEASURES}
    variant = {name: values + rng.normal(0, 0.08, values.shape) for name, values in baseline.items()}
    return variant | {"reward": variant["reward"] + reward_gain}, baseline


def test_with_no_true_difference_about_one_comparison_in_twenty_claims_one():
    rng = np.random.default_rng(0)
    runs = [compared(*simulated(rng, prompts=20), MEASURES) for _ in range(150)]
    claims = [gain["low"] > 0 or gain["high"] < 0 for run in runs for gain in run["gains"].values()]
    assert 0.04 < np.mean(claims) < 0.06
    assert np.mean([bool(run["harms"]) for run in runs]) <= 0.05
    assert np.mean([not objections(run | {"drift": 1}, 0.95, 2) for run in runs]) <= 0.05


def test_a_real_gain_with_no_harm_passes_nine_times_in_ten():
    rng = np.random.default_rng(1)
    assert np.mean([not reasons(*simulated(rng, 0.05)) for _ in range(200)]) >= 0.9


def test_the_papers_fall_in_moving_clips_is_refused_though_its_reward_rose():
    rng = np.random.default_rng(2)
    variant, baseline = simulated(rng, 0.05, prompts=500)
    baseline["dynamic_degree"], variant["dynamic_degree"] = ((np.arange(500)[:, None] < n) * 1.0 for n in (287, 217))
    assert reasons(variant, baseline) == ["dynamic degree fell by 0.140, past its tolerance of 0.05"]


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"drift": 123}, "drift is 123.00"),
        ({"drift": None}, "drift is unknown"),
        ({"against_champion": {"mean": -0.02, "low": -0.05, "high": 0.01}}, "below the present champion"),
        (
            {"human": {"baseline": {"score": {"high": 0.45}, "win": 0.2, "loss": 0.6, "simulated": False}}},
            "lost the blind study",
        ),
    ],
)
def test_a_gain_in_reward_is_not_enough(more, reason):
    [objection] = reasons(*simulated(np.random.default_rng(3), 0.1), **more)
    assert reason in objection


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Drawn stand-ins for five generators, on 20 prompts. The baseline flickers and its colours drift."""
    folder, cases = tmp_path_factory.mktemp("generators"), []
    for number in range(20):
        scene, image, rng = Scene.numbered(number), folder / f"{number}.png", np.random.default_rng(number)
        write_png(image, start_image(scene))
        clean, other_seed = animate(scene, Faults()), animate(scene, Faults())[::-1]
        flawed = (clean * rng.uniform(0.96, 1, (9, 1, 1, 1))).astype(np.uint8)
        made = {
            "baseline": (flawed, other_seed),
            "freezes": (clean[[0] * 9], other_seed),
            "flickers": ((clean * rng.uniform(0.75, 1, (9, 1, 1, 1))).astype(np.uint8), other_seed),
            "better": (clean, other_seed),
            "one clip": (clean, clean),
            "untrained": (flawed, other_seed),
        }
        for name, both in made.items():
            for seed, frames in enumerate(both):
                write_video(folder / f"{number}-{name}-{seed}.mp4", frames, FPS)
        takes = {name: [Take(folder / f"{number}-{name}-0.mp4", scene.prompt, image)] for name in made}
        cases.append(Case(scene.prompt, image, takes, {name: folder / f"{number}-{name}-1.mp4" for name in made}))
    return cases, measure(cases, CompositeReward.untrained(RewardSettings()), EvaluateSettings()).values


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("freezes", "of the baseline's motion"),
        ("flickers", "absence of flicker fell"),
        ("one clip", "diversity across seeds fell to 0%"),
        ("untrained", "no clear gain in reward"),
    ],
)
def test_the_gate_names_what_is_wrong_with_a_models_clips(measured, model, reason):
    values = measured[1]
    assert reasons(values["better"], values["baseline"]) == []
    given = reasons(values[model], values["baseline"])
    assert reason in " ".join(given)
    assert len(given) == 1 or model in ("freezes", "flickers")


def test_votes_count_for_the_clips_that_were_shown_whichever_side_they_were_on(measured):
    cases, votes = measured[0], []
    for number, case in enumerate(cases):
        ours, theirs, stranger = (file_digest(case.clips(name)[0]) for name in ("better", "baseline", "flickers"))
        votes += [
            {"rater": "a", "left": ours, "right": theirs, "outcome": 1, "simulated": False},
            {"rater": "b", "left": theirs, "right": ours, "outcome": -1 if number % 2 else 0, "simulated": False},
            {"rater": "test", "left": ours, "right": theirs, "outcome": -1, "simulated": True},
            {"rater": "a", "left": stranger, "right": theirs, "outcome": -1, "simulated": False},
        ]
    study = study_results(cases, votes, "better")["baseline"]
    assert [study[key] for key in ("votes", "raters", "win", "tie", "loss", "simulated")] == [
        40,
        2,
        0.75,
        0.25,
        0,
        False,
    ]
    assert study["score"]["low"] > 0.5
