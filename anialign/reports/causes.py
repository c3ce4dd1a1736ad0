"""Says in a sentence why a dimension is low, from the cue that costs its default head most."""

from collections.abc import Mapping

from anialign.models.rewards.anime.heads.default_weights import DEFAULT_HEADS

# Each cue has about its value in sound animation, and the fault that a lower value means.
FAULTS: dict[str, dict[str, tuple[float, str]]] = {
    "smoothness": {
        "pulse": (0, "the whole picture changes brightness or colour"),
        "flicker": (0, "parts of the picture flicker"),
        "boil": (0, "lines boil, or grain crawls"),
        "reversal": (0, "the movement jerks back and forth"),
    },
    "motion": {
        "acting": (1.5, "the figures hardly act"),
        "purpose": (1, "the movement shakes and gets nowhere"),
        "warp": (-0.5, "the picture ripples or melts"),
        "strain": (-0.5, "the picture stretches"),
        "camera_lurch": (0, "the camera lurches"),
        "camera_travel": (0, "the camera drifts, though the prompt does not ask for it"),
    },
    "appeal": {
        "aesthetic": (0, "the frames look more like poor pictures than good ones"),
        "sharpness": (1, "the picture is soft or blurred"),
        "cleanness": (0, "the picture is grainy"),
    },
    "text_consistency": {
        "agreement": (1.5, "the picture shows little of the prompt"),
        "motion": (0.75, "too little happens for the prompt to be acted out"),
    },
    "image_consistency": {
        "scene": (-0.1, "the content has moved away from the start image's"),
        "colour": (0.85, "the colours have moved away from the start image's"),
    },
    "character_consistency": {
        "shape": (-0.15, "a character is off model, or out of sight"),
        "colour": (0.8, "a character's colours have changed"),
    },
}
# In log odds. A smaller cost is not called a fault.
LEAST_COST = 0.5
FROZEN = "Nothing in the clip acts, and that alone lowers this score."


def cause(dimension: str, cues: Mapping[str, float], gate: float, frame: int, frames_read: int) -> str:
    """Return the sentence. `cues` are those at the dimension's worst `frame`, which counts from 0."""
    if gate < 0.75:
        return FROZEN
    weights = DEFAULT_HEADS[dimension].weights
    if dimension == "smoothness":
        # Its faults are on one scale, and the head reads their sum as `roughness`.
        weights = dict.fromkeys(FAULTS[dimension], max(weights.values()))
    costs = {fault: weights[name] * (clean - cues[name]) for name, (clean, fault) in FAULTS[dimension].items()}
    fault = max(costs, key=lambda fault: costs[fault])
    finding = f"where {fault}" if costs[fault] >= LEAST_COST else "with no plain fault"
    return f"{'Lowest' if frames_read > 1 else 'Read only'} at frame {frame + 1}, {finding}."
