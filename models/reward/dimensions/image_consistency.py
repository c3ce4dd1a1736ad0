"""Image consistency: whether the whole clip keeps the start image's content and colours."""

import numpy as np

from anialign.models.reward.evidence import Evidence, Observation, mostly_worst

# In Lab units.
COLOUR_SCALE = 10


def weigh(seen: Observation) -> Evidence | None:
    clip, image = seen.clip, seen.image
    if image is None:
        return None
    content = mostly_worst(clip["summary"] @ image["summary"])
    colour = mostly_worst(np.exp(-np.abs(clip["palette"] - image["palette"]).mean(axis=1) / COLOUR_SCALE))
    return Evidence(
        measure=max(content, 0) * (2 + colour) / 3,
        cues=[content, colour],
        embedding=np.square(clip["summary"] - image["summary"]).mean(axis=0),
    )
