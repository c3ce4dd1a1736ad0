"""Appeal is how good the key frames look."""

import numpy as np
from scipy.special import expit

from anialign.models.rewards.anime.dimensions import smoothness
from anialign.models.rewards.anime.features.evidence import Evidence, Observation, mostly_worst

# Fine variation, in levels out of 255, that a painted texture may have. Noise has more.
TEXTURE = 3


def features(observation: Observation) -> Evidence:
    clip = observation.clip
    aesthetic = float((clip["image_text"] @ observation.direction("appealing", "spoiled")).mean())
    sharpness, cleanness = np.log(clip["sharpness"] + 0.1), -np.log1p(np.square(clip["grain"] / TEXTURE))
    over_time = expit(30 * aesthetic + 2.5 * sharpness + 1.5 * cleanness - 1)
    return Evidence(
        measure=mostly_worst(over_time),
        # Drawings that will not hold still tend to be poor ones, so a head may count the clip's coherence too.
        cues=[aesthetic, mostly_worst(sharpness), mostly_worst(cleanness), *smoothness.features(observation).cues],
        embedding=observation.embedding,
        timeline=(clip["key_time"], over_time),
    )
