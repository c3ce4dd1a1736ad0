"""Which stages have nothing to do. They only write an empty result, since DVC wants every stage's outputs."""

from anialign import workspace
from anialign.config.settings import Settings
from anialign.models.algorithms import wanted_algorithms

NEED_PROMPTS = ("calibrate", "generate", "score", "mine", "finetune", "champion", "evaluate")


def is_idle(stage: str, settings: Settings) -> bool:
    """Whether the stage, such as `finetune@dpo`, is switched off, or needs prompts in a workspace that has none."""
    part, _, item = stage.partition("@")
    if part in NEED_PROMPTS and not workspace.PROMPTS.exists():
        return True
    return part == "finetune" and item not in wanted_algorithms(settings)
