"""Appeal: how good the key frames look."""

import numpy as np
from scipy.special import expit

from anialign.models.reward.dimensions import smoothness
from anialign.models.reward.evidence import Evidence, Observation, mostly_worst

# Fine variation, in levels out of 255, that a painted texture may have. Noise has more.
TEXTURE = 3


def weigh(seen: Observation) -> Evidence:
    clip = seen.clip
    looks = float((clip["image_text"] @ seen.direction("appealing", "spoiled")).mean())
    sharpness, cleanness = np.log(clip["sharpness"] + 0.1), -np.log1p(np.square(clip["grain"] / TEXTURE))
    over_time = expit(30 * looks + 2.5 * sharpness + 1.5 * cleanness - 1)
    return Evidence(
        measure=mostly_worst(over_time),
        # Drawings that will not hold still tend to be poor ones, so a head may count the clip's coherence too.
        cues=[looks, mostly_worst(sharpness), mostly_worst(cleanness), *smoothness.weigh(seen).cues],
        embedding=seen.look,
        timeline=(clip["key_time"], over_time),
    )
