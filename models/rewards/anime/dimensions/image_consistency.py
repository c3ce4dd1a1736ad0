"""Image consistency is whether the whole clip keeps the start image's content and colours."""

import numpy as np

from anialign.models.rewards.anime.features.evidence import Evidence, Observation, mostly_worst

# In Lab units.
COLOUR_SCALE = 10


def features(observation: Observation) -> Evidence | None:
    clip, image = observation.clip, observation.image
    if image is None:
        return None
    content = clip["summary"] @ image["summary"]
    traces = {
        "content": content,
        "colour": np.exp(-np.abs(clip["palette"] - image["palette"]).mean(axis=1) / COLOUR_SCALE),
        # Any action loses some likeness, and charging in full for that would reward stillness.
        "scene": -np.square(1 - content),
    }
    return Evidence(
        cues={name: mostly_worst(trace) for name, trace in traces.items()},
        embedding=np.square(clip["summary"] - image["summary"]).mean(axis=0),
        timeline=(clip["key_time"], traces),
    )
