"""Diffusion-DPO (arXiv 2311.12908)."""

from torch import Tensor
from torch.nn.functional import softplus

from anialign.models.algorithms.base import Algorithm, margin


class DPO(Algorithm):
    def loss(self, policy: Tensor, reference: Tensor, rewards: Tensor, beta: float) -> Tensor:
        """Return each pair's loss, which is ln 2 while the policy equals the reference."""
        return softplus(beta / 2 * margin(policy, reference))
