"""Reward-weighted regression on fresh samples (RVM): sample with the present adapter, and learn from every clip."""

from dataclasses import replace
from statistics import fmean

import numpy as np
from torch import Tensor

from anialign.models.algorithms import ONLINE_DRAWS
from anialign.models.algorithms.base import Algorithm, Example, TrainingData

MOST_ADVANTAGE = 5


class Online(Algorithm):
    uses_reference = False
    uses_clean_errors = True

    def batch(self, data: TrainingData, step: int, size: int) -> list[Example]:
        """Return fresh groups with advantages in place of rewards. Each comes several times, for different noise."""
        groups = data.rollouts(step, size, data.group_size)
        leads = [_leads(group, data.motion_floor) for group in groups]
        deviation = np.concatenate(leads).std() or 1
        return ONLINE_DRAWS * [
            replace(group, rewards=tuple((lead / deviation).clip(-MOST_ADVANTAGE, MOST_ADVANTAGE).tolist()))
            for group, lead in zip(groups, leads, strict=True)
        ]

    def loss(self, policy: Tensor, reference: Tensor, rewards: Tensor, beta: float) -> Tensor:
        """Return the errors weighted by advantage. It has no lower bound, so only distance and drift limit it."""
        return (rewards * policy).mean(dim=1)


def _leads(group: Example, motion_floor: float) -> np.ndarray:
    """Return each clip's reward less the group's mean. As in mining, a clip that acts too little cannot lead."""
    rewards, acting = np.array(group.rewards), np.array(group.acting)
    moving = acting >= motion_floor * fmean(acting) - 1e-12
    rewards = np.where(moving, rewards, np.minimum(rewards, rewards[moving].min()))
    return rewards - rewards.mean()
