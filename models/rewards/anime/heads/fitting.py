"""A head is fitted by ridge regression, with its penalties chosen by cross-validation over sources."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy import linalg, optimize, sparse, stats

from anialign.models.rewards.anime.heads.agreement import duels, spearman
from anialign.models.rewards.anime.heads.feedback import Feedback
from anialign.models.rewards.anime.heads.head import LINEAR_PARTS, EvidenceTable, Head, scores

FOLDS = 5
# A wary head can start sooner, so that even the folds of a dozen takes show what they teach.
FEWEST_JUDGEMENTS, FEWEST_IF_WARY = 12, 8
IGNORED = 1e6
# For the cues and for the embedding, strongest first: a tie goes to the simpler head.
PENALTIES: list[tuple[float, float]] = list(product((IGNORED, 10.0, 1.0), (IGNORED, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)))
# Cross-validation on few clips cannot tell the best penalties apart, so their heads are averaged.
AVERAGED = 4
# Ratings never cover every fault that the default head knows, so a head keeps this share of the weight that the
# default score would earn alone.
KEPT_OF_DEFAULT = 0.4
# A spoiled copy and a harmless one count as this many answers, in a set with as many copies as answers.
SPOILED_WEIGHT, HARMLESS_WEIGHT = 0.1, 0.5
FEWEST_CLIPS_FOR_NETWORK = 1000


def fit_head(feedback: Feedback, mismatched: np.ndarray, wary: bool = False) -> Head | None:
    """Return a head, or None if feedback is too scarce or no head ranks unseen sources better than the default one.

    `mismatched` holds the first cue of clips set against another's prompt or image. A `wary` head reads the embedding
    only if that is clearly better than the cues alone.
    """
    if feedback.judgements < (FEWEST_IF_WARY if wary else FEWEST_JUDGEMENTS):
        return None
    # The gates are a rule of ours. A head learns what people said, and must not learn to undo them.
    ungated = replace(feedback.evidence, gate=np.ones(len(feedback.source)))
    feedback = replace(feedback, evidence=ungated, rating=_evenly_spread(feedback.rating))
    sources = np.unique(feedback.source, return_inverse=True)[1]
    # Takes of a single shot can only be tried on each other.
    folds = (sources if sources.any() else np.arange(len(sources))) % FOLDS
    match, parts = _fit_match(feedback.evidence.cues[:, 1], mismatched), np.unique(folds)
    if len(parts) < 2 or not all(feedback[folds != fold].judgements for fold in parts):
        return None
    predictions, tried = np.zeros((len(PENALTIES), len(folds))), {}
    for fold in parts:
        ridge, unseen = _Ridge(feedback[folds != fold]), feedback.evidence[folds == fold]
        tried[fold] = [ridge.solve(*penalty, match) for penalty in PENALTIES]
        predictions[:, folds == fold] = [scores(head, unseen) for head in tried[fold]]
    ranked = np.argsort([_errors(row, feedback).sum() for row in predictions], kind="stable").tolist()
    best, cues_alone = ranked[:AVERAGED], [number for number in ranked if PENALTIES[number][1] == IGNORED][:1]
    if wary and not _is_clearly_better(predictions[best].mean(axis=0), predictions[cues_alone[0]], feedback):
        best = cues_alone
    predicted, has_network = predictions[best].mean(axis=0), False
    if len(folds) >= FEWEST_CLIPS_FOR_NETWORK:
        deeper = np.zeros(len(folds))
        for fold in parts:
            head = _with_network(_averaged([tried[fold][number] for number in best]), feedback[folds != fold])
            deeper[folds == fold] = scores(head, feedback.evidence[folds == fold])
        has_network = _is_clearly_better(deeper, predicted, feedback)
        predicted = deeper if has_network else predicted
    if _ranking_skill(predicted, feedback) <= max(_ranking_skill(scores(None, feedback.evidence), feedback), 0):
        return None
    ridge = _Ridge(feedback)
    head = _averaged([ridge.solve(PENALTIES[number][0], PENALTIES[number][1], match) for number in best])
    return _with_network(head, feedback) if has_network else head


def _errors(predicted: np.ndarray, feedback: Feedback) -> np.ndarray:
    matrix, target = feedback.equations
    return np.square(matrix @ predicted - target)


def _is_clearly_better(predicted: np.ndarray, rival: np.ndarray, feedback: Feedback) -> bool:
    gains = _errors(rival, feedback) - _errors(predicted, feedback)
    return bool(gains.mean() > 2 * stats.sem(gains))


def _averaged(heads: list[Head]) -> Head:
    means: dict[str, Any] = {name: np.array(np.mean([vars(head)[name] for head in heads], 0)) for name in LINEAR_PARTS}
    return Head(**means)


def _with_copies(feedback: Feedback) -> tuple[EvidenceTable, sparse.csr_array, np.ndarray]:
    """Return the evidence, the matrix and the target of the feedback's equations, with one more for each copy."""
    (matrix, target), copies = feedback.equations, feedback.copies
    if not len(copies.source):
        return feedback.evidence, matrix, target
    weights = np.sqrt(np.where(copies.harmless, HARMLESS_WEIGHT, SPOILED_WEIGHT) * len(target) / len(copies.source))
    falls = sparse.hstack([sparse.diags_array(weights), sparse.diags_array(-weights)])
    evidence = EvidenceTable.stacked([feedback.evidence, copies.clean, copies.changed])
    return evidence, sparse.block_diag([matrix, falls], "csr"), np.concatenate([target, weights * copies.falls])


def _with_network(head: Head, feedback: Feedback) -> Head:
    from anialign.models.rewards.anime.heads.sequence import fit_network

    evidence, matrix, target = _with_copies(feedback)
    left_over = target - matrix @ (head.intercept + evidence.cues @ head.cue_weights + head.learned(evidence))
    head = replace(head, network=fit_network(evidence.frames, matrix, left_over))
    return replace(head, reach=np.quantile(head.learned(feedback.evidence), [0, 1]))


def _evenly_spread(ratings: np.ndarray) -> np.ndarray:
    """Return the ratings' ranks, with the ratings' mean and spread.

    Ratings bunch at the top, and mining needs the order there too.
    """
    if len(np.unique(ratings[~np.isnan(ratings)])) < 2:
        return ratings
    ranks = stats.zscore(stats.rankdata(ratings, nan_policy="omit"), nan_policy="omit")
    return np.nanmean(ratings) + np.nanstd(ratings) * ranks


def _fit_match(matched: np.ndarray, mismatched: np.ndarray) -> np.ndarray:
    """Return the slope and offset of a balanced logistic regression of "belongs together" on the first cue."""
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
        evidence, rated = feedback.evidence, feedback.rated
        rows, matrix, target = _with_copies(feedback)
        self.cue_mean, self.embedding_mean = evidence.cues.mean(axis=0), evidence.embedding.mean(axis=0)
        # Votes say nothing of the level, so without ratings it stays the default head's.
        self.level = feedback.rating[rated].mean() if rated.any() else self.cue_mean[0]
        self.cue_scale = evidence.cues.std(axis=0) + 1e-6
        self.embedding_scale = (evidence.embedding.std(axis=0) + 1e-6) * np.sqrt(evidence.embedding.shape[1])
        self.cues = matrix @ ((rows.cues - self.cue_mean) / self.cue_scale)
        self.target = target - matrix @ np.full(len(rows), self.level)
        default = self.cues[:, 0]
        self.kept = KEPT_OF_DEFAULT * max(default @ self.target / (default @ default + 1), 0)
        self.target -= self.kept * default
        self.embedding = evidence.embedding
        embedding = matrix @ ((rows.embedding - self.embedding_mean) / self.embedding_scale)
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
