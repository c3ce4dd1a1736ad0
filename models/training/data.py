"""What training reads. Files are opened when a step needs them, so memory does not grow with the pairs."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from anialign.models.algorithms.base import Clip, Example
from anialign.models.generators.model import Conditioning, stacked
from anialign.models.sampling.mining import MinedPair


@dataclass(frozen=True)
class StoredClip:
    condition: Path
    latents: Path

    def load(self) -> tuple[Tensor, Conditioning]:
        return load_file(self.latents)["latents"], load_file(self.condition)


@dataclass(frozen=True)
class Noised:
    """A clip with the noise that it is to be given."""

    clip: Clip
    seed: int
    position: float


def example_of(pair: MinedPair, folder: Path) -> Example:
    clips = tuple(StoredClip(folder / pair.condition, folder / latents) for latents in (pair.won, pair.lost))
    return Example(clips, (pair.reward_won, pair.reward_lost))


def layout(clip: Clip) -> Hashable:
    """Return what the clips of one batch have in common. A given frame can add tensors to a condition."""
    latents, condition = clip.load()
    return latents.shape, frozenset((name, tensor.shape) for name, tensor in condition.items())


def load(batch: Sequence[Noised]) -> tuple[Tensor, Conditioning, Tensor, Tensor]:
    """Return the arguments of `GeneratorModel.errors`, for clips of one `layout`."""
    latents, conditions = zip(*(noised.clip.load() for noised in batch), strict=True)
    noise = [torch.randn(latents[0].shape, generator=torch.Generator().manual_seed(noised.seed)) for noised in batch]
    positions = torch.tensor([noised.position for noised in batch], dtype=torch.float64)
    return torch.stack(latents), stacked(conditions), torch.stack(noise), positions
