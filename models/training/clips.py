"""What training reads. Files are opened when a step needs them, so memory does not grow with the pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from anialign.models.generator.family import Condition, stacked


@dataclass(frozen=True)
class Clip:
    condition: Path
    latents: Path

    @property
    def shape(self) -> tuple[int, ...]:
        with safe_open(self.latents, "pt") as file:
            return tuple(file.get_slice("latents").get_shape())


@dataclass(frozen=True)
class Pair:
    won: Clip
    lost: Clip
    reward_won: float
    reward_lost: float


@dataclass(frozen=True)
class Noised:
    """A clip with the noise that it is to be given."""

    clip: Clip
    seed: int
    position: float


def load(batch: Sequence[Noised]) -> tuple[Tensor, Condition, Tensor, Tensor]:
    """The arguments of `Generator.errors`. The clips have one shape."""
    latents = torch.stack([load_file(each.clip.latents)["latents"] for each in batch])
    noise = [torch.randn(latents.shape[1:], generator=torch.Generator().manual_seed(each.seed)) for each in batch]
    condition = stacked([load_file(each.clip.condition) for each in batch])
    return latents, condition, torch.stack(noise), torch.tensor([each.position for each in batch], dtype=torch.float64)
