"""Each dimension has a module. Its `features` turns an observation into evidence, or None where it cannot apply."""

from collections.abc import Callable

from anialign.config.dimensions import TASTE
from anialign.models.rewards.anime.dimensions import (
    appeal,
    character_consistency,
    image_consistency,
    motion,
    smoothness,
    taste,
    text_consistency,
)
from anialign.models.rewards.anime.features.evidence import Evidence, Observation

FEATURES_OF: dict[str, Callable[[Observation], Evidence | None]] = {
    "smoothness": smoothness.features,
    "motion": motion.features,
    "appeal": appeal.features,
    "text_consistency": text_consistency.features,
    "image_consistency": image_consistency.features,
    "character_consistency": character_consistency.features,
    TASTE: taste.features,
}
