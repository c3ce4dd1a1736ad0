"""Heads of reward format 1 read a hand-set score where today's read the default head's, and weigh fewer cues."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from anialign.models.rewards.anime.heads.head import Head

ADDED_CUES = {"smoothness": 4, "appeal": 0, "text_consistency": 1, "image_consistency": 1, "character_consistency": 1}
# The hand-set score, as an offset and a weight for some columns of the cues. Smoothness's is close to the default's.
HAND_SET = {
    "appeal": (0.28, {1: 6.6, 2: 0.55, 3: 0.33}),
    "text_consistency": (0.55, {1: 0.25}),
    "image_consistency": (0.75, {2: 0.25, -1: 0.95}),
    "character_consistency": (0, {3: 1, -1: 1.4}),
}
# `match` read that score too, which followed the first cue along these curves.
_AGREEMENT, _CONTENT = np.linspace(-1.5, 1.5), np.linspace(0.3, 0.9)
CURVES = {
    "text_consistency": (_AGREEMENT, expit(2.5 * _AGREEMENT + 0.5)),
    "image_consistency": (_CONTENT, 0.95 * (1 - np.square(1 - _CONTENT))),
}
# Motion's cues for speed and change paid for wobble. On real takes they were about this many times the acting.
SPEED, CHANGE = 0.3, 1.1
# Its cue for liveliness, from the video network, was about this whatever the clip did.
LIVELY = 0.3


def from_format_1(dimension: str, head: Head) -> Head:
    if dimension == "motion":
        default, speed, change, purpose, *lively = head.cue_weights
        weights = np.pad([default, SPEED * speed + CHANGE * change, purpose], (0, 5))
        return replace(head, intercept=np.array(head.intercept + LIVELY * sum(lively)), cue_weights=weights)
    weights = np.pad(head.cue_weights, (0, ADDED_CUES[dimension]))
    if dimension in HAND_SET:
        (offset, shares), weight, weights[0] = HAND_SET[dimension], weights[0], 0
        weights[list(shares)] = weights[list(shares)] + weight * np.array(list(shares.values()))
        head = replace(head, intercept=np.array(head.intercept + weight * offset))
    if dimension in CURVES:
        cue, score = CURVES[dimension]
        head = replace(head, match=np.polyfit(cue, head.match[0] * score + head.match[1], 1))
    return replace(head, cue_weights=weights)
