"""The seeds that `generate` and `evaluate` sample a prompt with."""

from collections.abc import Sequence
from pathlib import Path

from anialign.dataset.records import Prompt
from anialign.files import derived_seed
from anialign.models.generator.store import Request


def requests_for(prompts: Sequence[Prompt], seed: int, count: int) -> list[Request]:
    """`count` clips of each prompt. Their seeds do not depend on which other prompts there are."""
    return [
        Request(prompt.prompt, Path(prompt.image), derived_seed(seed, prompt.prompt, prompt.content, number))
        for prompt in prompts
        for number in range(count)
    ]
