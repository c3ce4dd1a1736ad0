"""Character consistency is whether each character of the start image keeps its shape and colours throughout."""

import numpy as np

from anialign.models.rewards.anime.acting import acts
from anialign.models.rewards.anime.features.evidence import Evidence, Observation, mostly_worst

# In Lab units.
COLOUR_SCALE = 20


def features(observation: Observation) -> Evidence | None:
    clip = observation.clip
    if "character_likeness" not in clip:
        return None
    traces = {
        "likeness": clip["character_likeness"],
        "weakest": clip["character_weakest"],
        "colour": np.exp(-clip["character_colour"] / COLOUR_SCALE),
    }
    if "character_identity" in clip:
        traces["identity"] = clip["character_identity"]
    shape = np.mean(
        [traces[name] for name in ("likeness", "likeness", "weakest", "identity") if name in traces], axis=0
    )
    # Any new pose loses some likeness, and charging in full for that would reward stillness.
    traces["shape"] = -np.square(1 - shape)
    return Evidence(
        cues={name: _overall(trace) for name, trace in traces.items()},
        embedding=clip["character_shift"].mean(axis=(0, 1)),
        timeline=(clip["key_time"], {name: trace.min(axis=1) for name, trace in traces.items()}),
        # Freezing keeps a character perfectly, and must not pay.
        gate=(1 + acts(clip)) / 2,
    )


def _overall(trace: np.ndarray) -> float:
    """Return one figure for a [frame, character] trace, which one character going wrong is enough to lower."""
    return mostly_worst(np.array([mostly_worst(character) for character in trace.T]))
