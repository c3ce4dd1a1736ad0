"""A default head scores a dimension with no ratings. It is a logistic function of cues, learned from spoiled copies."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit, logit

from anialign.models.rewards.anime.heads.default_weights import DEFAULT_HEADS

# The best quarter of the clean clips score this or more.
CLEAN_SCORE = 0.75
# How far damage of strength 1 should lower the log odds.
MARGIN = 1.5
# How much each demand counts, beside that of the margin.
LEVEL, INVARIANCE, NO_GAIN, PENALTY = 0.15, 4.0, 4.0, 0.15


class Example(NamedTuple):
    """This is the cues of a clean clip and of one copy."""

    clean: Mapping[str, float]
    copy: Mapping[str, float]
    strength: float | None
    """It is 0 for damage that is another dimension's business, and None for a harmless change."""


def default_score(dimension: str, cues: Mapping[str, Any]) -> Any:
    """Return the score from 0 to 1. Where cues are arrays, so is the score."""
    head = DEFAULT_HEADS[dimension]
    return expit(head.intercept + sum(weight * cues[name] for name, weight in head.weights.items()))


def fit_default(examples: Sequence[Example], names: Sequence[str]) -> tuple[float, dict[str, float]]:
    """Return the intercept, and the weight of each named cue."""
    clean = np.array([[example.clean[name] for name in names] for example in examples])
    copy = np.array([[example.copy[name] for name in names] for example in examples])
    strength = np.array([example.strength for example in examples], float)
    harmless, spoiled, other = np.isnan(strength), strength > 0, strength == 0
    scale, centre = np.vstack([clean, copy[spoiled]]).std(axis=0), clean.mean(axis=0)

    def loss(weights: np.ndarray) -> float:
        falls = (clean - copy) / scale @ weights
        return float(
            np.square(np.maximum(MARGIN * strength[spoiled] - falls[spoiled], 0)).mean()
            + NO_GAIN * np.square(np.minimum(falls[other], 0)).mean()
            + INVARIANCE * np.square(falls[harmless]).mean()
            # Clean clips differ in every cue, and all deserve a good score.
            + LEVEL * np.square((clean - centre) / scale @ weights).mean()
            # Towards equal weights, so that a cue still counts against damage that no copy had.
            + PENALTY * len(names) * np.square(weights - 1 / len(names)).sum()
        )

    weights = optimize.minimize(loss, np.ones(len(names)), bounds=[(0, None)] * len(names)).x / scale
    return float(logit(CLEAN_SCORE) - np.quantile(clean @ weights, 0.75)), dict(
        zip(names, weights.tolist(), strict=True)
    )
