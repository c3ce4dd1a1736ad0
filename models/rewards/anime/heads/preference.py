"""Overall answers teach how much each score counts, and a taste beyond them."""

from dataclasses import dataclass, replace

import numpy as np

from anialign.models.rewards.anime.heads.feedback import Copies, Feedback
from anialign.models.rewards.anime.heads.fitting import fit_head
from anialign.models.rewards.anime.heads.head import EvidenceTable, Head

# This share of the weight stays as the settings deal it, so that a fault which no answer has met still costs.
KEPT_OF_SETTINGS = 0.4
# Beside the weight of all other scores. A taste that would count for less is left out.
LEAST_TASTE, MOST_TASTE = 0.03, 1.0


@dataclass(frozen=True)
class Preference:
    weights: np.ndarray
    """These add up to what the settings' weights do."""
    taste: Head | None = None
    taste_weight: float = 0

    def totals(self, evidence: EvidenceTable) -> np.ndarray:
        """Return each row's reward, given a table from `with_scores`."""
        taste = self.taste_weight * taste_scores(self.taste, evidence) if self.taste else 0
        return (evidence.cues[:, 1:] @ self.weights + taste) / (self.weights.sum() + self.taste_weight)


def with_scores(look: EvidenceTable, scores: np.ndarray, weights: np.ndarray) -> EvidenceTable:
    """Return taste's evidence, with the other scores as its cues and their weighted mean as its default score."""
    return replace(look, cues=np.column_stack([scores @ weights / weights.sum(), scores]))


def taste_copies(copies: Copies, weights: np.ndarray) -> Copies:
    """Return taste's copies with equal scores on both sides, so that they only teach taste not to move."""
    level = np.zeros((len(copies.source), len(weights)))
    clean, changed = (with_scores(side, level, weights) for side in (copies.clean, copies.changed))
    return replace(copies, clean=clean, changed=changed)


def fit_preference(feedback: Feedback, weights: np.ndarray) -> Preference:
    """Return the learned preference, or the settings' weights where nothing ranks unseen sources better."""
    if not (head := fit_head(feedback, np.zeros(0), wary=True)):
        return Preference(weights)
    given = weights / weights.sum()
    learned = head.cue_weights[0] * given + head.cue_weights[1:]
    # Where taste explains nearly everything, the little that the scores get is noise, and the settings fill it up.
    whole = max(learned.sum(), _span(head) / MOST_TASTE, 1e-9)
    shares = (1 - KEPT_OF_SETTINGS) * learned / whole
    shares, taste = shares + (1 - shares.sum()) * given, _span(head) / whole
    if taste < LEAST_TASTE:
        return Preference(weights.sum() * shares)
    return Preference(weights.sum() * shares, head, float(weights.sum() * taste))


def taste_scores(head: Head, evidence: EvidenceTable) -> np.ndarray:
    """Return each row's taste from 0 to 1. The curve never flattens, so an unusual shot's takes keep an order."""
    return 0.5 + np.arctan(np.pi * (head.learned(evidence) - head.reach.mean()) / _span(head)) / np.pi


def _span(head: Head) -> float:
    """Return how much of the raters' scale the whole of taste stands for. The training clips cover half of that."""
    return 2 * float(np.ptp(head.reach))
