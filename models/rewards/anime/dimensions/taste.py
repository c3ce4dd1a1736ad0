"""Taste is what a studio likes beyond the six dimensions. It has no cues and no default: only answers can teach it."""

import numpy as np

from anialign.models.rewards.anime.features.evidence import Evidence, Observation

# A head gives every feature an equal say, so the few that describe a finish are repeated to match the networks'.
FINISH_REPEATS = 64


def features(observation: Observation) -> Evidence:
    clip = observation.clip
    palette = clip["palette"].mean(axis=0)
    # The palette holds quantiles, so this is the spread of the colours along each direction: contrast and saturation.
    spread = np.log(palette.reshape(25, -1).std(axis=0) + 1)
    finish = [np.log(clip["sharpness"] + 0.1).mean(), np.log(clip["grain"] + 0.3).mean()]
    embedding = np.concatenate([observation.embedding, palette, np.tile(spread, 16), np.repeat(finish, FINISH_REPEATS)])
    return Evidence({}, embedding, (np.zeros(0), {}))
