"""Paired differences, with intervals over prompts."""

from typing import TypedDict

import numpy as np
from scipy.special import stdtrit

FEWEST_PROMPTS = 20


class Interval(TypedDict):
    """A mean, and its 95% interval over prompts. With too few prompts there is no interval."""

    mean: float
    low: float | None
    high: float | None


def mean_interval(
    values: np.ndarray, least: float = -np.inf, most: float = np.inf, confidence: float = 0.95
) -> Interval:
    mean, count = float(values.mean()), len(values)
    if count < FEWEST_PROMPTS:
        return {"mean": mean, "low": None, "high": None}
    half = float(stdtrit(count - 1, (1 + confidence) / 2) * values.std(ddof=1) / np.sqrt(count))
    return {"mean": mean, "low": max(mean - half, least), "high": min(mean + half, most)}


def per_prompt(values: np.ndarray) -> np.ndarray:
    """Return each prompt's mean of [prompt, seed] values. NaN is no value, and a prompt with none is left out."""
    return np.nanmean(values[~np.isnan(values).all(axis=1)], axis=1)


def gain(variant: np.ndarray, baseline: np.ndarray, confidence: float = 0.95) -> Interval | None:
    gains = per_prompt(variant - baseline)
    return mean_interval(gains, confidence=confidence) if len(gains) else None


def win_rate(variant: np.ndarray, baseline: np.ndarray) -> Interval | None:
    """Return the share of clips on which the variant beats the baseline. A tie counts half."""
    wins = per_prompt((np.sign(variant - baseline) + 1) / 2)
    return mean_interval(wins, 0, 1) if len(wins) else None


def ratio(variant: np.ndarray, baseline: np.ndarray, confidence: float = 0.95) -> Interval | None:
    """Return the ratio of the two means, with the delta method's interval."""
    ours, theirs = (
        per_prompt(np.where(np.isnan(variant + baseline), np.nan, side)) + 1e-9 for side in (variant, baseline)
    )
    if not len(ours):
        return None
    estimate = ours.mean() / theirs.mean()
    return mean_interval(estimate + (ours - estimate * theirs) / theirs.mean(), least=0, confidence=confidence)


def above(interval: Interval, limit: float) -> bool:
    return interval["low"] is not None and interval["low"] > limit


def below(interval: Interval, limit: float) -> bool:
    return interval["high"] is not None and interval["high"] < limit
