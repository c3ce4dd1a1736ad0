"""Each clean clip is spoiled in several ways, and each default head learns to mark its own kinds of damage down."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from anialign.models.parallel import thread_map
from anialign.models.rewards.anime.backbones.presets import PRESETS
from anialign.models.rewards.anime.copies import (
    HARMLESS,
    TRAINED_ON,
    Subject,
    observe_copies,
    stranger_to,
    training_copies,
)
from anialign.models.rewards.anime.dimensions import FEATURES_OF
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.heads.default import Example, fit_default
from anialign.models.rewards.anime.heads.default_weights import DEFAULT_HEADS, DefaultHead

COPIES_OF_A_CLIP = 9
CUES = {
    "smoothness": ("roughness", "pulse", "flicker", "boil", "reversal"),
    "motion": ("acting", "purpose", "warp", "strain", "camera_lurch", "camera_travel"),
    "appeal": ("aesthetic", "sharpness", "cleanness"),
    "text_consistency": ("agreement", "motion"),
    "image_consistency": ("scene", "colour"),
    "character_consistency": ("shape", "colour"),
}
STILL = "frozen", "frozen_with_grain", "frozen_with_pan", "sliding_cutout"
# How much a kind of damage matters, where that is not 1.
HARM = {
    **dict.fromkeys((*STILL, "blur", "noise", "another_prompt"), 2),
    **dict.fromkeys(("ripple", "melt"), 1.5),
    **dict.fromkeys(("sway", "breathing_zoom"), 0.6),
    "another_image": 0.3,
    **dict.fromkeys(("camera_drift", "colour_drift", "dissolved"), 0.1),
}

Family = Sequence[tuple[str, float, Observation]]
"""A clean clip and then its copies, each with its kind and strength."""


def observe_families(subjects: Sequence[Subject]) -> list[Family]:
    # No default head reads the video network, which `small` lacks.
    extractor = FeatureExtractor(replace(PRESETS["standard"], video_text=None))

    def observe(number: int) -> Family:
        strengths = dict(training_copies(number, COPIES_OF_A_CLIP))
        copies = observe_copies(extractor, subjects[number], stranger_to(subjects, number), strengths.items())
        return [(kind, strengths.get(kind, 0), observation) for kind, observation in copies]

    return thread_map(observe, range(len(subjects)), "spoiling clips")


def train_default_heads(families: Sequence[Family]) -> dict[str, DefaultHead]:
    """Replace the default heads of this process, and return them."""
    for dimension, names in CUES.items():
        examples = []
        for (*_, original), *copies in families:
            for kind, strength, copy in copies:
                if (clean := FEATURES_OF[dimension](original)) and (changed := FEATURES_OF[dimension](copy)):
                    harm = None if kind in HARMLESS else strength * _harm(kind, dimension)
                    examples.append(Example(clean.cues, changed.cues, harm))
        intercept, weights = fit_default(examples, names)
        # Takes have faults too, so the copies stand for them better than the clean clips do.
        odds = [intercept + sum(weights[name] * example.copy[name] for name in names) for example in examples]
        # In place, since text's cues hold motion's default score.
        DEFAULT_HEADS[dimension] = DefaultHead(intercept, weights, float(np.mean(expit(odds))))
    return DEFAULT_HEADS


def _harm(kind: str, dimension: str) -> float:
    if dimension == "text_consistency" and kind in STILL:
        # A clip that does not act has not done what its prompt says either.
        return 1
    return HARM.get(kind, 1) * (kind in TRAINED_ON[dimension])


def as_module(heads: dict[str, DefaultHead]) -> str:
    """Return the source of `default_weights.py`. As code, the weights are part of every stage's fingerprint."""
    lines = [
        '"""The default heads, as `python -m anialign.demo.default_heads` wrote them."""',
        "",
        "from typing import NamedTuple",
        "\n",
        "class DefaultHead(NamedTuple):",
        "    intercept: float",
        "    weights: dict[str, float]",
        "    typical: float",
        "\n",
        "DEFAULT_HEADS = {",
    ]
    for dimension, (intercept, weights, typical) in heads.items():
        lines += [f'    "{dimension}": DefaultHead(', f"        intercept={intercept:.3f},", "        weights={"]
        lines += [f'            "{name}": {weight:.3f},' for name, weight in weights.items()]
        lines += ["        },", f"        typical={typical:.3f},", "    ),"]
    return "\n".join([*lines, "}", ""])
