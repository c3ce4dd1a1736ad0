"""Each simulated rater knows a clip's faults, and reports them with a fixed bias and some noise."""

import random
from collections.abc import Mapping

from anialign.demo.animation import Faults

BIASES = {"simulated-1": -0.4, "simulated-2": 0.0, "simulated-3": 0.3}
NOISE = 0.4


def simulate_ratings(faults: Faults, blur: float, rater: str, rng: random.Random) -> dict[str, int]:
    """Return one simulated rater's rating of a clip in each dimension, as whole numbers from 1 to 5."""
    flaws = {
        "smoothness": 0.85 * faults.flicker + 0.25 * faults.melting,
        "motion": 0.95 * faults.weak_motion,
        "appeal": 0.55 * faults.melting + 0.45 * blur + 0.15 * faults.colour_drift,
        "text_consistency": 1 if faults.wrong_action else 0.55 * faults.weak_motion,
        "image_consistency": 0.5 * faults.colour_drift + 0.3 * faults.melting + 0.15 * faults.flicker + 0.2 * blur,
        "character_consistency": 0.55 * faults.colour_drift + 0.55 * faults.melting + 0.15 * blur,
    }
    return marks_for(flaws, rater, rng)


def marks_for(flaws: Mapping[str, float], rater: str, rng: random.Random) -> dict[str, int]:
    """Return a mark from 1 to 5 for each flaw from 0 to 1."""
    return {
        dimension: min(max(round(4.8 - 3.8 * flaw + BIASES[rater] + rng.gauss(0, NOISE)), 1), 5)
        for dimension, flaw in flaws.items()
    }
