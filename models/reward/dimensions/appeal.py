"""Appeal: how good the key frames look."""

import numpy as np
from scipy.special import expit

from anialign.models.reward.evidence import Evidence, Observation, mostly_worst


def weigh(seen: Observation) -> Evidence:
    clip = seen.clip
    looks = float((clip["image_text"] @ seen.direction("appealing", "spoiled")).mean())
    sharpness = np.log(mostly_worst(clip["sharpness"]) + 0.1)
    cleanness = mostly_worst(-np.log1p(clip["grain"]))
    return Evidence(
        measure=float(expit(30 * looks + 2.5 * (sharpness - 0.6) + 1.5 * (cleanness + 0.4) + 0.5)),
        cues=[looks, sharpness, cleanness],
        embedding=np.concatenate([clip["image_text"].mean(axis=0), clip["summary"].mean(axis=0)]),
    )
