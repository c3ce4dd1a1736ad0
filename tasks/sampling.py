"""What the stages ask the store for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anialign import workspace
from anialign.dataset.records import Prompt
from anialign.files import derived_seed, read_json
from anialign.models.generator.presets import Sampler, Shortcuts
from anialign.models.generator.store import Request

CHOSEN = workspace.SHORTCUTS / "shortcuts.json"
PREVIEW_REWARD = workspace.SHORTCUTS / "reward"
"""A copy, there only with previews. Without them, `generate` need not rerun for a new reward."""


def chosen_shortcuts() -> Shortcuts:
    return Shortcuts(**read_json(CHOSEN))


def requests_for(prompts: Sequence[Prompt], seed: int, count: int) -> list[Request]:
    """`count` clips of each prompt. Their seeds do not depend on which other prompts there are."""
    return [
        Request(prompt.prompt, Path(prompt.image), derived_seed(seed, prompt.prompt, prompt.content, number))
        for prompt in prompts
        for number in range(count)
    ]


def sampler_used(sampler: Sampler) -> dict[str, Any]:
    """The values that stood in for settings left to the preset."""
    names = ("steps", "guidance", "dynamic_guidance", "scheduler", "shift", "width", "height", "frames")
    return {"generator": {name: getattr(sampler, name) for name in names}}
