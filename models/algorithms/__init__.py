"""What fine-tuning learns from, and what it minimises. Nothing in this file imports torch."""

import math

from anialign.config.settings import Settings

ALGORITHMS = {
    "sft": "anialign.models.algorithms.sft:SFT",
    "dpo": "anialign.models.algorithms.dpo:DPO",
    "gapo": "anialign.models.algorithms.gapo:GAPO",
    "online": "anialign.models.algorithms.online:Online",
}
PLACE, PLUGIN, ONLINE = "finetune.algorithm", "plugin", "online"
SLOTS = (*ALGORITHMS, PLUGIN)
"""The items of the stage `finetune`, and the folders of its adapters. Any outside algorithm has the last."""
EPOCHS, FEWEST_STEPS, MOST_STEPS = 3, 32, 2000
ONLINE_DRAWS = 3
"""The noise levels at which the online algorithm trains on each fresh clip."""


def slot_of(algorithm: str) -> str:
    return algorithm if algorithm in ALGORITHMS else PLUGIN


def name_of(algorithm: str) -> str:
    """Return what reports call it: `hinge` for `studio.losses:Hinge`."""
    name = algorithm.rpartition(":")[2].lower()
    return PLUGIN if name != algorithm and name in (*ALGORITHMS, "baseline", "champion") else name


def wanted_algorithms(settings: Settings) -> dict[str, str]:
    """Return the algorithms to train, by slot. A later round starts from one adapter, so it compares nothing."""
    compared = [] if settings.generator.start_adapter else [name for name, on in settings.objectives if on]
    return {slot_of(algorithm): algorithm for algorithm in (*compared, settings.finetune.algorithm)}


def needs_candidates(settings: Settings) -> bool:
    return list(wanted_algorithms(settings)) != [ONLINE]


def steps_for(algorithm: str, examples: int, per_step: int) -> int:
    """Return the steps for so many pairs. The online algorithm has prompts instead, and samples each once."""
    epochs = 1 if algorithm == ONLINE else EPOCHS
    return min(max(math.ceil(epochs * examples / per_step), FEWEST_STEPS), MOST_STEPS)
