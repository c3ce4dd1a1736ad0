"""Text consistency is whether the clip shows its prompt."""

import numpy as np
from scipy.special import expit

from anialign.models.rewards.anime.dimensions import smoothness
from anialign.models.rewards.anime.features.evidence import Evidence, Observation

# The lead in cosine over a prompt about nothing much that counts as half a match.
HALF_MATCH = 0.04


def features(observation: Observation) -> Evidence | None:
    clip, prompt = observation.clip, observation.prompt
    if prompt is None or not prompt["readable"]:
        return None

    def products(space: str) -> np.ndarray:
        # Some clips, blurred ones among them, are a little like every text.
        any_text = np.concatenate([phrases[space] for phrases in observation.phrases.values()]).mean(axis=0)
        return clip[space] * (prompt[space] - any_text)

    by_frame = products("image_text").sum(axis=1) / HALF_MATCH - 1
    agreement = [by_frame.mean()]
    if "video_text" in clip:
        agreement.append(products("video_text").sum() / HALF_MATCH - 1)
    # Steep, because the networks tell a wrong prompt from a right one far better than they rank right ones.
    over_time = expit(2.5 * (0.7 * by_frame + 0.3 * agreement[-1]) + 0.5)
    # Image-text networks cannot see which way a thing moves, so the prompt's direction meets the measured one.
    heading = [
        float(prompt["image_text"] @ observation.direction(towards, opposite))
        * np.tanh(clip[f"interval_{towards}"].mean() / 0.01)
        for towards, opposite in (("right", "left"), ("down", "up"))
    ]
    every = len(clip["key_time"]) // len(by_frame)
    return Evidence(
        measure=float(over_time.mean()),
        # A garbled clip shows no prompt, so a head may also count how coherent the clip is.
        cues=[*agreement, *heading, *smoothness.features(observation).cues],
        embedding=np.concatenate([products("image_text").mean(axis=0), observation.embedding]),
        timeline=(clip["key_time"][every - 1 :: every], over_time),
    )
