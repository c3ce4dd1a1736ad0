"""What the stages that sample and train read from the workspace, as the library's types."""

from typing import Any

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.records import read_split_prompts
from anialign.io.files import read_json
from anialign.models.generators.base import Sampler, Shortcuts
from anialign.models.generators.spec import LazyGenerator
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.store import Condition, SampleStore
from anialign.models.work_queue import ALONE, WorkQueue

CHOSEN_SHORTCUTS = workspace.SHORTCUTS / "shortcuts.json"
PREVIEW_REWARD = workspace.SHORTCUTS / "reward"
"""A copy of the reward, there only with previews. Without them, `generate` need not rerun for a new reward."""


def read_conditions(split: str) -> list[Condition]:
    return [Condition(prompt.prompt, prompt.image_path) for prompt in read_split_prompts(workspace.DATASET, split)]


def open_store(settings: Settings, queue: WorkQueue = ALONE) -> SampleStore:
    return SampleStore(workspace.SAMPLES, LazyGenerator(settings.generator, settings.compute), queue=queue)


def read_reward() -> CompositeReward:
    return CompositeReward.from_folder(workspace.REWARD, caches=True)


def read_shortcuts() -> Shortcuts:
    return Shortcuts(**read_json(CHOSEN_SHORTCUTS))


def sampler_used(sampler: Sampler) -> dict[str, Any]:
    """Return the values that stood in for the settings that were left to the preset."""
    names = ("steps", "guidance", "dynamic_guidance", "scheduler", "shift", "width", "height", "frames")
    return {"generator": {name: getattr(sampler, name) for name in names}}
