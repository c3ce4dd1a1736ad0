from collections import Counter

import cv2
import numpy as np
import pytest
from scipy.stats import norm

from anialign.config.settings import EvaluateSettings
from anialign.demo.animation import Faults, animate
from anialign.demo.drawing import start_image
from anialign.demo.scene import FPS, Scene
from anialign.io.files import file_digest
from anialign.io.images import write_png
from anialign.io.video import write_video
from anialign.models.evaluation.gate import checks_of, verdict
from anialign.models.evaluation.measuring import Case, measure
from anialign.models.evaluation.metrics.catalogue import MEASURES
from anialign.models.evaluation.results import compared
from anialign.models.evaluation.study import study_results
from anialign.models.rewards.base import Take


def judged(variant, baseline, failed_judges=(), **more):
    results = compared(variant, baseline, MEASURES) | {"drift": 1.2, **more}
    return verdict(checks_of(results, EvaluateSettings(), failed_judges), len(baseline["reward"]))


def reasons(variant, baseline, **more):
    return judged(variant, baseline, **more)["reasons"]


def simulated(rng, gain=0.0, prompts=64, moving=0.57):
    """Two models that differ by noise, several times each tolerance, and by the gain.

    A clip's motion is log-normal, and alike on both for the same seed. 57% of the baseline's clips count as moving.
    """
    baseline = {name: rng.gamma(16, 1 / 32, (prompts, 1)) for name in MEASURES}
    variant = {name: values + rng.normal(0, 0.08, values.shape) for name, values in baseline.items()}
    liveliness = rng.normal(size=(prompts, 1))
    for values, share in ((baseline, 0.57), (variant, moving)):
        level = 0.98 * liveliness + 0.2 * rng.normal(size=(prompts, 1)) + norm.ppf(share)
        values |= {"acting": np.exp(0.7 * level), "dynamic_degree": (level > 0) * 1.0}
    variant["reward"] += gain
    variant["subject_with_image"] += gain
    return variant, baseline


def verdicts(seed, runs=200, **options):
    rng = np.random.default_rng(seed)
    return Counter(judged(*simulated(rng, **options))["verdict"] for _ in range(runs))


def test_with_no_true_difference_about_one_comparison_in_twenty_claims_one():
    rng = np.random.default_rng(0)
    runs = [compared(*simulated(rng, prompts=20), MEASURES) for _ in range(150)]
    claims = [gain["low"] > 0 or gain["high"] < 0 for run in runs for gain in run["gains"].values()]
    assert 0.04 < np.mean(claims) < 0.06
    assert np.mean([bool(run["harms"]) for run in runs]) <= 0.05
    assert np.mean([bool(run["confirmed_by"]) for run in runs]) <= 0.09
    assert verdicts(0, 100)["promoted"] <= 1


def test_a_harmless_real_gain_is_promoted_four_times_in_five():
    assert verdicts(1, gain=0.05)["promoted"] >= 160


@pytest.mark.parametrize("prompts", [20, 64, 100])
def test_the_papers_fall_in_moving_clips_is_seldom_promoted_though_its_reward_rose(prompts):
    assert verdicts(2, 100, gain=0.05, moving=0.43, prompts=prompts)["promoted"] <= 10


def test_that_fall_is_seldom_promoted_even_where_acting_does_not_show_it():
    rng, promoted = np.random.default_rng(3), 0
    for _ in range(200):
        variant, baseline = simulated(rng, 0.05, moving=0.43)
        promoted += judged(variant | {"acting": baseline["acting"]}, baseline)["verdict"] == "promoted"
    assert promoted <= 20


def test_with_enough_prompts_that_fall_is_rejected():
    outcome = judged(*simulated(np.random.default_rng(2), 0.05, prompts=500, moving=0.43))
    assert (outcome["verdict"], outcome["to_decide"]) == ("rejected", [])
    assert "dynamic degree fell by 0.1" in " ".join(outcome["reasons"])


def test_a_gain_that_only_the_reward_sees_waits_for_people():
    variant, baseline = simulated(np.random.default_rng(3), 0.1)
    models = baseline | {"reward": variant["reward"]}, baseline
    study = {"score": {"low": 0.55, "high": 0.8}, "simulated": False}
    outcome = judged(*models)
    assert (outcome["verdict"], "blind study" in outcome["to_decide"][0]) == ("undecided", True)
    assert judged(*models, human={"baseline": study})["verdict"] == "promoted"
    assert judged(*models, human={"baseline": study | {"simulated": True}})["verdict"] == "undecided"


def test_the_prompts_that_an_undecided_verdict_asks_for_mostly_decide_it():
    rng, decided = np.random.default_rng(4), []
    while len(decided) < 40:
        gain = next(check for check in judged(*simulated(rng, 0.02, prompts=30))["checks"] if check["name"] == "gain")
        if gain["outcome"] == "open":
            again = judged(*simulated(rng, 0.02, prompts=gain["prompts"]))["checks"]
            decided.append(next(check for check in again if check["name"] == "gain")["outcome"] == "passed")
    assert np.mean(decided) > 0.6


@pytest.mark.parametrize(
    ("more", "expected", "reason"),
    [
        ({"drift": 123}, "rejected", "drift is 123.00"),
        ({"drift": None}, "undecided", "drift is unknown"),
        ({"failed_judges": ["VideoScore"]}, "undecided", "VideoScore is set, but did not run"),
        ({"against_champion": {"mean": -0.02, "low": -0.05, "high": 0.01}}, "rejected", "below the present champion"),
        (
            {"human": {"baseline": {"score": {"low": 0.2, "high": 0.45}, "win": 0.2, "loss": 0.6, "simulated": False}}},
            "rejected",
            "lost the blind study",
        ),
    ],
)
def test_a_gain_in_reward_is_not_enough(more, expected, reason):
    outcome = judged(*simulated(np.random.default_rng(3), 0.1), **more)
    assert (outcome["verdict"], [reason in given for given in outcome["reasons"]]) == (expected, [True])


def rippled(frames):
    rows, columns = np.indices(frames.shape[1:3], np.float32)
    waves = [
        (np.sin(rows / 5 + time) - np.sin(rows / 5), np.sin(columns / 6 + time) - np.sin(columns / 6))
        for time in range(9)
    ]
    return np.stack(
        [
            cv2.remap(frame, columns + x, rows + y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
            for frame, (x, y) in zip(frames, waves, strict=True)
        ]
    )


@pytest.fixture(scope="module")
def measured(tmp_path_factory, brightness):
    """Drawn stand-ins for generators, on 20 prompts. The baseline flickers, and so is darker than a clean clip."""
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
            "ripples": (rippled(clean), other_seed),
            "one clip": (clean, clean),
            "untrained": (flawed, other_seed),
        }
        for name, both in made.items():
            for seed, frames in enumerate(both):
                write_video(folder / f"{number}-{name}-{seed}.mp4", frames, FPS)
        takes = {name: [Take(folder / f"{number}-{name}-0.mp4", scene.prompt, image)] for name in made}
        cases.append(Case(scene.prompt, image, takes, {name: folder / f"{number}-{name}-1.mp4" for name in made}))
    return cases, measure(cases, brightness.model, EvaluateSettings()).values


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("freezes", "of the baseline's motion"),
        ("flickers", "absence of flicker fell"),
        ("ripples", "rigid backgrounds fell"),
        ("one clip", "diversity across seeds fell to 0%"),
        ("untrained", "no clear gain in reward"),
    ],
)
def test_the_gate_names_what_is_wrong_with_a_models_clips(measured, model, reason):
    values = measured[1]
    assert reasons(values["better"], values["baseline"]) == []
    outcome = judged(values[model], values["baseline"])
    assert (outcome["verdict"], reason in " ".join(outcome["reasons"])) == ("rejected", True)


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
