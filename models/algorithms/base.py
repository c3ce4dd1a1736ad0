"""What an algorithm is to the trainer: where its batches come from, and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from torch import Tensor

from anialign import plugins
from anialign.errors import UserError
from anialign.models.algorithms import ALGORITHMS, PLACE


class Clip(Protocol):
    """A clip's latents with their encoded condition, wherever they are kept."""

    def load(self) -> tuple[Tensor, dict[str, Tensor]]: ...


@dataclass(frozen=True)
class Example:
    """Clips of one condition, best first. In training they all get the same noise at the same timestep."""

    clips: tuple[Clip, ...]
    rewards: tuple[float, ...]
    acting: tuple[float, ...] = ()
    """How much each clip acts. Only rollouts have it."""


class TrainingData(Protocol):
    seed: int
    pairs: Sequence[Example]
    """Each training prompt's mined winner and loser."""
    group_size: int
    """The setting `generate.candidates`."""
    motion_floor: float
    """The setting `mine.motion_floor`."""

    def rollouts(self, step: int, prompts: int, clips: int) -> list[Example]:
        """Sample so many clips of so many training prompts with the adapter as it now is, and score them."""


class Algorithm(ABC):
    """Subclass it, and name the subclass in `finetune.algorithm`."""

    uses_reference: ClassVar[bool] = True
    """If False, the reference's passes are spared, and `loss` gets the policy's own errors in place of its errors."""
    uses_clean_errors: ClassVar[bool] = False
    """Whether errors are those of `GeneratorModel.clean_errors`, and not of the model's own target."""

    def batch(self, data: TrainingData, step: int, size: int) -> Sequence[Example]:
        """Return a step's examples. They may depend on `step` and `data` alone, so that training can be resumed."""
        return in_epochs(data.pairs, data.seed, step, size)

    @abstractmethod
    def loss(self, policy: Tensor, reference: Tensor, rewards: Tensor, beta: float) -> Tensor:
        """Return each example's loss. The tensors are [example, clip]; the first two hold denoising errors."""


def margin(policy: Tensor, reference: Tensor) -> Tensor:
    """Return a value below zero where tuning has helped the best clip's denoising more than the worst one's."""
    return (policy[:, 0] - reference[:, 0]) - (policy[:, -1] - reference[:, -1])


def in_epochs[Item](items: Sequence[Item], seed: int, step: int, size: int) -> list[Item]:
    """Return the items of a step, which counts from 1. Each epoch goes through all of them in a fresh order."""
    places = (divmod(position, len(items)) for position in range((step - 1) * size, step * size))
    return [items[int(np.random.default_rng([seed, epoch]).permutation(len(items))[place])] for epoch, place in places]


def load_algorithm(algorithm: str | Algorithm | type[Algorithm]) -> Algorithm:
    """Return an instance of the algorithm, given its name, its class or an instance."""
    is_name = isinstance(algorithm, str)
    loaded = plugins.load(plugins.full_reference(str(algorithm), ALGORITHMS, PLACE), PLACE) if is_name else algorithm
    if isinstance(loaded, Algorithm):
        return loaded
    if not (isinstance(loaded, type) and issubclass(loaded, Algorithm)) or loaded.__abstractmethods__:
        raise UserError(f"{PLACE} is {algorithm}, which is not a subclass of anialign.Algorithm with a `loss`.")
    with plugins.blamed(f"The algorithm {loaded.__name__}", "when it was set up"):
        return loaded()
