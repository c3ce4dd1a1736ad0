"""Character consistency is whether each character of the start image keeps its shape and colours throughout."""

import numpy as np

from anialign.models.rewards.anime.features.evidence import Evidence, Observation, forgiving, mostly_worst

# A part's best match in a frame that does not hold its character.
STRANGER = 0.3
# In Lab units.
COLOUR_SCALE = 20


def features(observation: Observation) -> Evidence | None:
    clip = observation.clip
    if "character_likeness" not in clip:
        return None
    likeness, weakest = clip["character_likeness"], clip["character_weakest"]
    colour = np.exp(-clip["character_colour"] / COLOUR_SCALE)
    identity = [clip["character_identity"]] if "character_identity" in clip else []
    shape = np.mean([likeness, likeness, weakest, *identity], axis=0)
    kept = forgiving((shape - STRANGER) / (1 - STRANGER)) * colour
    return Evidence(
        measure=_overall(kept),
        cues=[_overall(trace) for trace in (likeness, weakest, colour, *identity)],
        embedding=clip["character_shift"].mean(axis=(0, 1)),
        timeline=(clip["key_time"], kept.min(axis=1)),
        # Freezing keeps a character perfectly, and must not pay.
        gate=(1 + observation.alive) / 2,
    )


def _overall(trace: np.ndarray) -> float:
    """Return one figure for a [frame, character] trace, which one character going wrong is enough to lower."""
    return mostly_worst(np.array([mostly_worst(character) for character in trace.T]))
