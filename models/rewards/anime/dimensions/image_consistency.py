"""Image consistency is whether the whole clip keeps the start image's content and colours."""

import numpy as np

from anialign.models.rewards.anime.features.evidence import Evidence, Observation, forgiving, mostly_worst

# In Lab units.
COLOUR_SCALE = 10


def features(observation: Observation) -> Evidence | None:
    clip, image = observation.clip, observation.image
    if image is None:
        return None
    content = clip["summary"] @ image["summary"]
    colour = np.exp(-np.abs(clip["palette"] - image["palette"]).mean(axis=1) / COLOUR_SCALE)
    over_time = forgiving(content) * (3 + colour) / 4
    return Evidence(
        measure=mostly_worst(over_time),
        cues=[mostly_worst(content), mostly_worst(colour)],
        embedding=np.square(clip["summary"] - image["summary"]).mean(axis=0),
        timeline=(clip["key_time"], over_time),
    )
