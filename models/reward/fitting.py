"""Fits a head by ridge regression, with its penalties chosen by cross-validation over sources."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg, optimize

from anialign.models.reward.agreement import spearman
from anialign.models.reward.head import EvidenceTable, Head, scores

FOLDS = 5
FEWEST_CLIPS = 12
# For the cues and for the embedding, strongest first: a tie goes to the simpler head.
PENALTIES = list(product((1e6, 30.0, 3.0), (1e6, 10.0, 3.0, 1.0, 0.3, 0.1)))
MISMATCH_WEIGHT = 0.1


@dataclass(frozen=True)
class Examples:
    evidence: EvidenceTable
    target: np.ndarray
    source: np.ndarray
    mismatched: np.ndarray
    """True for a clip set against another's prompt or image. Its target is 0."""

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(self.evidence[rows], self.target[rows], self.source[rows], self.mismatched[rows])


def fit_head(examples: Examples) -> Head | None:
    """None where the ratings are too few, or where no head ranks unseen sources as well as the measure alone."""
    rated = ~examples.mismatched
    sources, source_numbers = np.unique(examples.source, return_inverse=True)
    if rated.sum() < FEWEST_CLIPS or len(sources) < 2:
        return None
    folds = source_numbers % FOLDS
    predictions = np.zeros((len(PENALTIES), len(folds)))
    for fold in np.unique(folds):
        ridge, unseen = _Ridge(examples[folds != fold]), examples.evidence[folds == fold]
        predictions[:, folds == fold] = [scores(ridge.solve(*penalty), unseen) for penalty in PENALTIES]
    target, predictions = examples.target[rated], predictions[:, rated]
    best = int(np.square(predictions - target).mean(axis=1).argmin())
    learned, plain = spearman(predictions[best], target), spearman(scores(None, examples.evidence)[rated], target)
    if learned is None or learned <= max(plain or 0, 0):
        return None
    return _Ridge(examples).solve(*PENALTIES[best])


class _Ridge:
    """The embedding's weights are free. The cues' weights are never negative."""

    def __init__(self, examples: Examples) -> None:
        evidence = examples.evidence
        trust = np.where(examples.mismatched, MISMATCH_WEIGHT, 1)
        # The gate multiplies the prediction, so a gated row is a rescaled row.
        root, weights = np.sqrt(trust) * evidence.gate, trust * evidence.gate**2 + 1e-9
        self.cue_mean, self.embedding_mean = (
            np.average(part, 0, weights) for part in (evidence.cues, evidence.embedding)
        )
        self.level = np.sum(trust * evidence.gate * examples.target) / weights.sum()
        self.cue_scale = evidence.cues.std(axis=0) + 1e-6
        self.embedding_scale = np.sqrt(evidence.embedding.var(axis=0).sum()) + 1e-6
        self.cues = root[:, None] * (evidence.cues - self.cue_mean) / self.cue_scale
        self.target = np.sqrt(trust) * examples.target - root * self.level
        embedding = root[:, None] * (evidence.embedding - self.embedding_mean) / self.embedding_scale
        self.left, self.strengths, self.right = linalg.svd(embedding, full_matrices=False)

    def solve(self, cue_penalty: float, embedding_penalty: float) -> Head:
        # With the embedding's share solved in closed form, a small non-negative problem is left.
        kept = 1 - np.sqrt(embedding_penalty / (self.strengths**2 + embedding_penalty))
        columns = np.column_stack([self.cues, self.target])
        columns -= self.left @ (kept[:, None] * (self.left.T @ columns))
        penalties = np.diag(np.sqrt([1.0] + [cue_penalty] * (self.cues.shape[1] - 1)))
        cues = optimize.nnls(np.vstack([columns[:, :-1], penalties]), np.pad(columns[:, -1], (0, len(penalties))))[0]
        along = (
            self.strengths / (self.strengths**2 + embedding_penalty) * (self.left.T @ (self.target - self.cues @ cues))
        )
        cue_weights, embedding_weights = cues / self.cue_scale, along @ self.right / self.embedding_scale
        intercept = self.level - self.cue_mean @ cue_weights - self.embedding_mean @ embedding_weights
        return Head(np.array(intercept), cue_weights, embedding_weights)
