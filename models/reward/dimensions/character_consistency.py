"""Character consistency: whether each character of the start image keeps its shape and colours throughout."""

import numpy as np

from anialign.models.reward.evidence import Evidence, Observation, mostly_worst

# A part's best match in a frame that does not hold its character.
STRANGER = 0.3
COLOUR_SCALE = 20


def weigh(seen: Observation) -> Evidence | None:
    clip = seen.clip
    if "character_likeness" not in clip:
        return None
    likeness, weakest = clip["character_likeness"], clip["character_weakest"]
    colour = np.exp(-clip["character_colour"] / COLOUR_SCALE)
    shape = np.clip(((2 * likeness + weakest) / 3 - STRANGER) / (1 - STRANGER), 0, 1)
    return Evidence(
        measure=_overall(shape * colour),
        cues=[_overall(likeness), _overall(weakest), _overall(colour)],
        embedding=clip["character_shift"].mean(axis=0),
    )


def _overall(trace: np.ndarray) -> float:
    """One character going wrong is enough."""
    return mostly_worst(np.array([mostly_worst(character) for character in trace.T]))
