"""Supervised fine-tuning on the winners."""

from torch import Tensor

from anialign.models.algorithms.base import Algorithm, Example, TrainingData


class SFT(Algorithm):
    uses_reference = False

    def batch(self, data: TrainingData, step: int, size: int) -> list[Example]:
        return [Example(pair.clips[:1], pair.rewards[:1]) for pair in super().batch(data, step, size)]

    def loss(self, policy: Tensor, reference: Tensor, rewards: Tensor, beta: float) -> Tensor:
        """Return the denoising error of each example's best clip."""
        return policy[:, 0]
