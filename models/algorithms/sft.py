"""Supervised fine-tuning on the winners."""

from torch import Tensor

from anialign.models.algorithms.base import Algorithm


class SFT(Algorithm):
    def loss(self, policy: Tensor, reference: Tensor, rewards: Tensor, beta: float) -> Tensor:
        """Return the denoising error of each example's best clip."""
        return policy[:, 0]
