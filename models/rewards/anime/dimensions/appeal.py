"""Appeal is how good the key frames look."""

import numpy as np

from anialign.models.rewards.anime.dimensions.smoothness import coherence
from anialign.models.rewards.anime.features.evidence import Evidence, Observation, mostly_worst

# Fine variation, in levels out of 255, that a painted texture may have. Noise has more.
TEXTURE = 3


def features(observation: Observation) -> Evidence:
    clip = observation.clip
    traces = {"sharpness": np.log(clip["sharpness"] + 0.1), "cleanness": -np.log1p(np.square(clip["grain"] / TEXTURE))}
    return Evidence(
        cues={
            "aesthetic": float((clip["image_text"] @ observation.direction("appealing", "spoiled")).mean()),
            **{name: mostly_worst(trace) for name, trace in traces.items()},
            # Drawings that will not hold still tend to be poor ones, so a head may count the clip's coherence too.
            **coherence(observation),
        },
        embedding=observation.embedding,
        timeline=(clip["key_time"], traces),
    )
