"""A head is fitted by ridge regression, with its penalties chosen by cross-validation over sources."""

from dataclasses import astuple, replace
from itertools import product

import numpy as np
from scipy import linalg, optimize, stats

from anialign.models.rewards.anime.heads.agreement import duels, spearman
from anialign.models.rewards.anime.heads.feedback import Feedback
from anialign.models.rewards.anime.heads.head import Head, scores

FOLDS = 5
FEWEST_JUDGEMENTS = 12
# For the cues and for the embedding, strongest first: a tie goes to the simpler head.
PENALTIES: list[tuple[float, float]] = list(product((1e6, 10.0, 1.0), (1e6, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)))
# Cross-validation on few clips cannot tell the best penalties apart, so their heads are averaged.
AVERAGED = 4
# Ratings never cover every fault that the measure knows, so a head keeps this share of the weight that the measure
# would earn alone.
KEPT_OF_MEASURE = 0.4


def fit_head(feedback: Feedback, mismatched: np.ndarray) -> Head | None:
    """Return a head, or None if feedback is too scarce or no head ranks unseen sources better than the measure.

    `mismatched` holds the measure of clips set against another's prompt or image.
    """
    sources, source_numbers = np.unique(feedback.source, return_inverse=True)
    if feedback.judgements < FEWEST_JUDGEMENTS or len(sources) < 2:
        return None
    # The gates are a rule of ours. A head learns what people said, and must not learn to undo them.
    ungated = replace(feedback.evidence, gate=np.ones(len(source_numbers)))
    feedback = replace(feedback, evidence=ungated, rating=_evenly_spread(feedback.rating))
    folds, match = source_numbers % FOLDS, _fit_match(feedback.evidence.cues[:, 0], mismatched)
    predictions = np.zeros((len(PENALTIES), len(folds)))
    for fold in np.unique(folds):
        ridge, unseen = _Ridge(feedback[folds != fold]), feedback.evidence[folds == fold]
        predictions[:, folds == fold] = [scores(ridge.solve(*penalty, match), unseen) for penalty in PENALTIES]
    matrix, target = feedback.equations
    best = np.square((matrix @ predictions.T).T - target).sum(axis=1).argsort(kind="stable")[:AVERAGED]
    plain = scores(None, feedback.evidence)
    if _ranking_skill(predictions[best].mean(axis=0), feedback) <= max(_ranking_skill(plain, feedback), 0):
        return None
    ridge = _Ridge(feedback)
    heads = [astuple(ridge.solve(PENALTIES[number][0], PENALTIES[number][1], match)) for number in best]
    return Head(*(np.array(np.mean(values, axis=0)) for values in zip(*heads, strict=True)))


def _evenly_spread(ratings: np.ndarray) -> np.ndarray:
    """Return the ratings' ranks, with the ratings' mean and spread.

    Ratings bunch at the top, and mining needs the order there too.
    """
    if len(np.unique(ratings[~np.isnan(ratings)])) < 2:
        return ratings
    ranks = stats.zscore(stats.rankdata(ratings, nan_policy="omit"), nan_policy="omit")
    return np.nanmean(ratings) + np.nanstd(ratings) * ranks


def _fit_match(matched: np.ndarray, mismatched: np.ndarray) -> np.ndarray:
    """Return the slope and offset of a class-balanced logistic regression of "belongs together" on the measure."""
    if len(mismatched) < 3:
        return np.zeros(2)

    def loss(line: np.ndarray) -> float:
        right, wrong = (line[0] * side + line[1] for side in (matched, mismatched))
        return np.logaddexp(0, -right).mean() + np.logaddexp(0, wrong).mean() + 1e-3 * line[0] ** 2

    return optimize.minimize(loss, np.zeros(2), bounds=[(0, None), (None, None)]).x


def _ranking_skill(predicted: np.ndarray, feedback: Feedback) -> float:
    """Return how well predictions rank clips, where 0 is chance.

    It counts the order of all clips, and the order within each source, which is what mining uses.
    """
    right, pairs = duels(predicted, feedback, feedback.source).sum(axis=0)
    overall = spearman(predicted[feedback.rated], feedback.rating[feedback.rated]) or 0
    return overall + (2 * right / pairs - 1 if pairs else 0)


class _Ridge:
    """In this ridge regression the embedding's weights are free, and the cues' weights are never negative."""

    def __init__(self, feedback: Feedback) -> None:
        evidence, (matrix, target) = feedback.evidence, feedback.equations
        rated = feedback.rated
        self.cue_mean, self.embedding_mean = evidence.cues.mean(axis=0), evidence.embedding.mean(axis=0)
        # Votes say nothing of the level, so without ratings it stays the measure's.
        self.level = feedback.rating[rated].mean() if rated.any() else self.cue_mean[0]
        self.cue_scale = evidence.cues.std(axis=0) + 1e-6
        self.embedding_scale = (evidence.embedding.std(axis=0) + 1e-6) * np.sqrt(evidence.embedding.shape[1])
        self.cues = matrix @ ((evidence.cues - self.cue_mean) / self.cue_scale)
        self.target = target - matrix @ np.full(len(evidence.gate), self.level)
        measure = self.cues[:, 0]
        self.kept = KEPT_OF_MEASURE * max(measure @ self.target / (measure @ measure + 1), 0)
        self.target -= self.kept * measure
        self.embedding = evidence.embedding
        embedding = matrix @ ((evidence.embedding - self.embedding_mean) / self.embedding_scale)
        self.left, self.strengths, self.right = linalg.svd(embedding, full_matrices=False)

    def solve(self, cue_penalty: float, embedding_penalty: float, match: np.ndarray) -> Head:
        # With the embedding's share solved in closed form, a small non-negative problem is left.
        explained = 1 - np.sqrt(embedding_penalty / (self.strengths**2 + embedding_penalty))
        columns = np.column_stack([self.cues, self.target])
        columns -= self.left @ (explained[:, None] * (self.left.T @ columns))
        penalties = np.diag(np.sqrt([1.0] + [cue_penalty] * (self.cues.shape[1] - 1)))
        cues = optimize.nnls(np.vstack([columns[:, :-1], penalties]), np.pad(columns[:, -1], (0, len(penalties))))[0]
        left_over = self.left.T @ (self.target - self.cues @ cues)
        embedding = (self.strengths / (self.strengths**2 + embedding_penalty) * left_over) @ self.right
        cues[0] += self.kept
        cue_weights, embedding_weights = cues / self.cue_scale, embedding / self.embedding_scale
        intercept = self.level - self.cue_mean @ cue_weights - self.embedding_mean @ embedding_weights
        reach = np.quantile(self.embedding @ embedding_weights, [0, 1])
        return Head(np.array(intercept), cue_weights, embedding_weights, reach, match)
