"""Text consistency is whether the clip shows its prompt."""

import numpy as np

from anialign.models.rewards.anime.dimensions.motion import real_motion
from anialign.models.rewards.anime.dimensions.smoothness import coherence
from anialign.models.rewards.anime.features.evidence import Evidence, Observation

# The lead in cosine over a prompt about nothing much that counts as half a match.
HALF_MATCH = 0.04


def features(observation: Observation) -> Evidence | None:
    clip, prompt = observation.clip, observation.prompt
    if prompt is None or "image_text" not in prompt:
        return None

    def products(space: str) -> np.ndarray:
        # Some clips, blurred ones among them, are a little like every text.
        any_text = np.concatenate([phrases[space] for phrases in observation.phrases.values()]).mean(axis=0)
        return clip[space] * (prompt[space] - any_text)

    by_frame = products("image_text").sum(axis=1) / HALF_MATCH - 1
    cues = {"agreement": by_frame.mean()}
    if "video_text" in clip:
        # The video network reads only English.
        is_read = "video_text" in prompt
        cues["video_agreement"] = products("video_text").sum() / HALF_MATCH - 1 if is_read else cues["agreement"]
    # Image-text networks cannot see which way a thing moves, so the prompt's direction meets the measured one.
    for towards, opposite in (("right", "left"), ("down", "up")):
        asked = float(prompt["image_text"] @ observation.direction(towards, opposite))
        cues[f"heading_{towards}"] = asked * np.tanh(clip[f"interval_{towards}"].mean() / 0.01)
    every = len(clip["key_time"]) // len(by_frame)
    return Evidence(
        # A garbled clip shows no prompt, and neither does one in which nothing happens.
        cues=cues | coherence(observation) | {"motion": real_motion(observation)},
        embedding=np.concatenate([products("image_text").mean(axis=0), observation.embedding]),
        timeline=(clip["key_time"][every - 1 :: every], {"agreement": by_frame}),
    )
