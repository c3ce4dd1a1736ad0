import math

import pytest
import torch

from anialign.models.algorithms.dpo import DPO
from anialign.models.algorithms.gapo import GAPO
from anialign.models.algorithms.sft import SFT


def sides(won, lost):
    return torch.tensor([won, lost]).T


REFERENCE = sides([0.5, 0.25], [0.5, 0.75])
POLICY = sides([0.25, 0.5], [0.75, 0.75])
REWARDS = sides([1.0, 0.5], [0.0, 0.25])


def test_unequal_pairs_are_weighted_one_by_one():
    # Margins -0.5 and 0.25. With beta 4: ln(1 + e^-1) and ln(1 + e^0.5).
    assert DPO().loss(POLICY, REFERENCE, REWARDS, 4).tolist() == pytest.approx([0.313262, 0.974077], abs=1e-6)
    # Weights 2 - 1 and 1.414214 - 1.189207. Averaging before weighting would give 0.394.
    losses = GAPO().loss(POLICY, REFERENCE, REWARDS, 4)
    assert losses.tolist() == pytest.approx([0.313262, 0.219174], abs=1e-6)
    assert losses.mean().item() == pytest.approx(0.266218, abs=1e-6)


def test_the_unweighted_loss_is_ln_2_while_the_policy_equals_the_reference():
    assert DPO().loss(REFERENCE, REFERENCE, REWARDS, 5000).tolist() == pytest.approx([math.log(2)] * 2)


def test_sft_learns_from_the_winners_alone():
    assert SFT().loss(POLICY, REFERENCE, REWARDS, 4).tolist() == [0.25, 0.5]
