"""A module per dimension. Each `weigh` turns an observation into evidence, or None where it cannot apply."""

from collections.abc import Callable

from anialign.models.reward.dimensions import (
    appeal,
    character_consistency,
    image_consistency,
    motion,
    smoothness,
    text_consistency,
)
from anialign.models.reward.evidence import Evidence, Observation

WEIGH: dict[str, Callable[[Observation], Evidence | None]] = {
    "smoothness": smoothness.weigh,
    "motion": motion.weigh,
    "appeal": appeal.weigh,
    "text_consistency": text_consistency.weigh,
    "image_consistency": image_consistency.weigh,
    "character_consistency": character_consistency.weigh,
}
