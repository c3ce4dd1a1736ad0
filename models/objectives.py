"""What fine-tuning minimises. Every function gives one value per pair."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import softplus


class Sides(NamedTuple):
    """A quantity for each pair's winner and for its loser."""

    won: Tensor
    lost: Tensor


def margin(policy: Sides, reference: Sides) -> Tensor:
    """Below zero when tuning has helped the winner's denoising more than the loser's."""
    return (policy.won - reference.won) - (policy.lost - reference.lost)


def dpo(policy: Sides, reference: Sides, rewards: Sides, beta: float) -> Tensor:
    """Diffusion-DPO; ln 2 while the policy equals the reference."""
    return softplus(beta / 2 * margin(policy, reference))


def gapo(policy: Sides, reference: Sides, rewards: Sides, beta: float) -> Tensor:
    """DPO, weighted by the pair's difference in gain 2^R. Rewards are on one fixed 0-1 scale."""
    return (rewards.won.exp2() - rewards.lost.exp2()) * dpo(policy, reference, rewards, beta)


def sft(policy: Sides, reference: Sides, rewards: Sides, beta: float) -> Tensor:
    """Ordinary denoising, on the winners alone."""
    return policy.won


OBJECTIVES: dict[str, Callable[[Sides, Sides, Sides, float], Tensor]] = {"gapo": gapo, "dpo": dpo, "sft": sft}
