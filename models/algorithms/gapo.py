"""Gap-aware preference optimisation (arXiv 2504.10044)."""

from torch import Tensor

from anialign.models.algorithms.dpo import DPO


class GAPO(DPO):
    def loss(self, policy: Tensor, reference: Tensor, rewards: Tensor, beta: float) -> Tensor:
        """Return DPO's loss, weighted by the pair's difference in gain, 2^R. Rewards lie on one fixed 0-1 scale."""
        return (rewards[:, 0].exp2() - rewards[:, -1].exp2()) * super().loss(policy, reference, rewards, beta)
