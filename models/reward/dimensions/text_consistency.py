"""Text consistency: whether the clip shows its prompt. Every feature is a product of the two, never one alone."""

import numpy as np
from scipy.special import expit

from anialign.models.reward.evidence import Evidence, Observation


def weigh(seen: Observation) -> Evidence | None:
    clip, prompt = seen.clip, seen.prompt
    if prompt is None or not prompt["readable"]:
        return None
    product = clip["image_text"].mean(axis=0) * prompt["image_text"]
    agreement = [(float(product.sum()) - 0.06) / 0.04]
    if "video_text" in clip:
        agreement.append((float(clip["video_text"] @ prompt["video_text"]) - 0.2) / 0.04)
    # Image-text networks cannot see which way a thing moves, so the prompt's direction meets the measured one.
    heading = [
        float(prompt["image_text"] @ seen.direction(way, opposite)) * np.tanh(clip[f"interval_{way}"].mean() / 0.01)
        for way, opposite in (("right", "left"), ("down", "up"))
    ]
    return Evidence(
        measure=float(expit(np.mean(agreement))),
        cues=[*agreement, *heading],
        embedding=product,
        gate=(1 + seen.alive) / 2,
    )
