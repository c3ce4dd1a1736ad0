"""Compares a variant with the baseline, prompt by prompt, and decides on promotion."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from scipy import stats

FEWEST_PROMPTS = 20


class Interval(TypedDict):
    """A mean, and its 95% interval over prompts. With too few prompts there is no interval."""

    mean: float
    low: float | None
    high: float | None


def mean_interval(per_prompt: np.ndarray, least: float = -np.inf, most: float = np.inf) -> Interval:
    mean, count = float(per_prompt.mean()), len(per_prompt)
    if count < FEWEST_PROMPTS:
        return {"mean": mean, "low": None, "high": None}
    half = float(stats.t.ppf(0.975, count - 1) * stats.sem(per_prompt))
    return {"mean": mean, "low": max(mean - half, least), "high": min(mean + half, most)}


def gain(variant: np.ndarray, baseline: np.ndarray) -> Interval | None:
    """Both are [prompt, seed]. Prompts where the measure does not apply are NaN, and are left out."""
    per_prompt = (variant - baseline).mean(axis=1)
    return None if np.isnan(per_prompt).all() else mean_interval(per_prompt[~np.isnan(per_prompt)])


def win_rate(variant: np.ndarray, baseline: np.ndarray) -> Interval:
    """A tie counts half."""
    return mean_interval(((np.sign(variant - baseline) + 1) / 2).mean(axis=1), 0, 1)


def ratio(variant: np.ndarray, baseline: np.ndarray) -> Interval:
    """The ratio of the two means, with the delta method's interval."""
    above, below = variant.mean(axis=1) + 1e-9, baseline.mean(axis=1) + 1e-9
    estimate = above.mean() / below.mean()
    return mean_interval(estimate + (above - estimate * below) / below.mean(), least=0)


def objections(results: Mapping[str, Any], prompts: int, min_motion_ratio: float) -> list[str]:
    """Why a variant must not become the champion. Empty when it may."""
    reward_gain, motion = results["reward_gain"], results["motion_ratio"]["mean"]
    reasons = []
    if reward_gain["low"] is None:
        reasons.append(f"too few test prompts to tell ({prompts}, and {FEWEST_PROMPTS} are needed)")
    elif reward_gain["low"] <= 0:
        reasons.append(f"no clear gain in reward ({reward_gain['low']:+.3f} to {reward_gain['high']:+.3f})")
    if motion < min_motion_ratio:
        reasons.append(f"it keeps {motion:.1%} of the baseline's motion, and {min_motion_ratio:.0%} is needed")
    return reasons
