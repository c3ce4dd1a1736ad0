"""Appeal: how good the key frames look."""

import numpy as np
from scipy.special import expit

from anialign.models.reward.evidence import Evidence, Observation, mostly_worst


def weigh(seen: Observation) -> Evidence:
    clip = seen.clip
    looks = float((clip["image_text"] @ seen.direction("appealing", "spoiled")).mean())
    sharpness, cleanness = np.log(clip["sharpness"] + 0.1), -np.log1p(clip["grain"])
    over_time = expit(30 * looks + 2.5 * sharpness + 1.5 * cleanness - 0.4)
    return Evidence(
        measure=mostly_worst(over_time),
        cues=[looks, mostly_worst(sharpness), mostly_worst(cleanness)],
        embedding=seen.look,
        timeline=(clip["key_time"], over_time),
    )
