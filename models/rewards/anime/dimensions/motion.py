"""Motion is how much the subject moves, apart from the camera, and whether the clip reads as lively."""

import numpy as np
from scipy.special import expit

from anialign.models.rewards.anime.features.evidence import Evidence, Observation

# The subject's flow over one interval, averaged over the whole frame, that counts as half of full motion.
HALF_SPEED = 0.002


def features(observation: Observation) -> Evidence:
    clip = observation.clip
    speed, change = clip["interval_speed"], clip["interval_change"]
    # Shuffled or shaking frames travel far and get nowhere.
    purpose = 1 - float(clip["drawing_reversal"].sum() / (clip["drawing_travel"].sum() + 1e-9)) ** 2
    over_time = purpose * speed / (speed + HALF_SPEED)
    measure = float(over_time.mean())
    cues = [np.sqrt(speed.mean()) * purpose, np.sqrt(change.mean()) * purpose, purpose]
    if "video_text" in clip:
        lively = float(expit(50 * clip["video_text"] @ observation.direction("moving", "still", "video_text")))
        measure, cues = 0.85 * measure + 0.15 * lively, [*cues, lively]
    return Evidence(measure, cues, observation.embedding, (clip["interval_time"], over_time), gate=observation.alive)
