"""What the stages that sample and train read from the workspace, as the library's types."""

from collections.abc import Iterable
from typing import Any

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.records import read_split_prompts
from anialign.io.files import digest, read_json
from anialign.models.generators.base import Sampler, Shortcuts
from anialign.models.generators.spec import LazyGenerator
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.store import Condition, SampleStore
from anialign.models.work_queue import ALONE, WorkQueue
from anialign.tasks.runtime.workload import prompt_limits

CHOSEN_SHORTCUTS = workspace.SHORTCUTS / "shortcuts.json"
PREVIEW_REWARD = workspace.SHORTCUTS / "reward"
"""A copy of the reward, there only with previews. Without them, `generate` need not rerun for a new reward."""


def read_conditions(split: str, settings: Settings | None = None) -> list[Condition]:
    """Return a split's conditions. With `settings`, return no more than those allow."""
    prompts = read_split_prompts(workspace.DATASET, split)
    conditions = [Condition(prompt.prompt, prompt.image_path, prompt.last_image_path) for prompt in prompts]
    most = settings and prompt_limits(settings).get(split)
    if not most or most >= len(conditions):
        return conditions
    drawn = set(in_drawn_order(conditions)[:most])
    return [condition for condition in conditions if condition in drawn]


def in_drawn_order(conditions: Iterable[Condition]) -> list[Condition]:
    """Shuffle the same way each time, so that a higher limit keeps the prompts that a lower one has paid for."""
    return sorted(conditions, key=lambda condition: digest(condition.prompt, *condition.contents))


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
