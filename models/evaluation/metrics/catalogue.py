"""Every measure that a comparison can show. More is better in each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from anialign.config.dimensions import DIMENSIONS

REWARD, BUILT_IN, VBENCH, VIDEOSCORE, TRUTH = "AnimeReward", "Built-in measures", "VBench-I2V", "VideoScore", "Truth"
JUDGES = "Judges that nothing trained on"
ARRIVAL = "arrival"
"""The reward's score that only a clip with a last image has."""


@dataclass(frozen=True)
class Measure:
    group: str
    title: str
    tolerance: float | None = None
    """How far it may fall before the gate objects. None: the gate does not look at it."""
    independent: bool = False
    """Whether its gain confirms the reward's. It shares no network or code with the reward, and a ripple earns none."""


# Each with its lowest and highest value on the leaderboard, and its weight.
VBENCH_I2V = {"i2v_subject": (0.1462, 1, 1), "i2v_background": (0.2615, 1, 1), "camera_motion": (0, 1, 0.1)}
VBENCH_QUALITY = {
    "subject_consistency": (0.1462, 1, 1),
    "background_consistency": (0.2615, 1, 1),
    "motion_smoothness": (0.706, 0.9975, 1),
    "dynamic_degree": (0, 1, 0.5),
    "aesthetic_quality": (0, 1, 1),
    "imaging_quality": (0, 1, 1),
}
VIDEOSCORE_OUTPUTS = (
    "visual_quality",
    "temporal_consistency",
    "dynamic_degree",
    "text_alignment",
    "factual_consistency",
)
SCORE_TOLERANCE = 0.02
_VBENCH_TOLERANCES = {"motion_smoothness": 0.005, "dynamic_degree": 0.05, "camera_motion": 0.05}
_RAW_MOTION = ("dynamic_degree", "camera_motion")

MEASURES = {
    "reward": Measure(REWARD, "reward"),
    **{name: Measure(REWARD, name.replace("_", " "), SCORE_TOLERANCE) for name in DIMENSIONS},
    ARRIVAL: Measure(REWARD, "arrival at the last image", SCORE_TOLERANCE),
    "subject_with_image": Measure(BUILT_IN, "subject, with the image", 0.01, True),
    "background_with_image": Measure(BUILT_IN, "background, with the image", 0.01, True),
    "subject_with_last_image": Measure(BUILT_IN, "subject, with the last image", 0.01, True),
    "subject_over_time": Measure(BUILT_IN, "subject, over time", 0.01, True),
    "background_over_time": Measure(BUILT_IN, "background, over time", 0.01, True),
    "interpolation": Measure(BUILT_IN, "smoothness by interpolation", 0.005, True),
    "steadiness": Measure(BUILT_IN, "absence of flicker", 0.005, True),
    "acting": Measure(BUILT_IN, "acting"),
    "rigidity": Measure(BUILT_IN, "rigid backgrounds", 0.05),
    "dynamic_degree": Measure(BUILT_IN, "dynamic degree", 0.05),
    "flow": Measure(BUILT_IN, "optical flow"),
    "diversity": Measure(BUILT_IN, "diversity across seeds"),
    "variety": Measure(BUILT_IN, "variety among sound takes"),
    **{f"vbench_{name}": Measure(VBENCH, f"VBench {name} score") for name in ("total", "i2v", "quality")},
    **{
        f"vbench_{name}": Measure(
            VBENCH, f"VBench {name.replace('_', ' ')}", _VBENCH_TOLERANCES.get(name, 0.01), name not in _RAW_MOTION
        )
        for name in VBENCH_I2V | VBENCH_QUALITY
    },
    **{
        f"videoscore_{name}": Measure(VIDEOSCORE, f"VideoScore {name.replace('_', ' ')}", 0.06, name not in _RAW_MOTION)
        for name in VIDEOSCORE_OUTPUTS
    },
    "truth": Measure(TRUTH, "true quality"),
}


def measures_with(scores: Iterable[str]) -> dict[str, Measure]:
    """Return the measures, with a reward's scores first. The gate watches taste and plug-ins as it does the six."""
    first = {name: measure for name, measure in MEASURES.items() if measure.group == REWARD}
    return first | {name: Measure(REWARD, name.replace("_", " "), SCORE_TOLERANCE) for name in scores} | MEASURES


def judge_measures(tolerances: Mapping[str, float]) -> dict[str, Measure]:
    return {name: Measure(JUDGES, f"the judge {name}", tolerance, True) for name, tolerance in tolerances.items()}
