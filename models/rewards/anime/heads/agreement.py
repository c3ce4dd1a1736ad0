"""These statistics say how well scores agree with people, and people with each other."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from anialign.models.evaluation.statistics import Interval
from anialign.models.rewards.anime.heads.feedback import Feedback

FEWEST_SOURCES, MOST_BLOCKS = 5, 20


def spearman(first: np.ndarray, second: np.ndarray) -> float | None:
    if len(first) < 3 or np.ptp(first) < 1e-12 or np.ptp(second) < 1e-12:
        return None
    return float(np.corrcoef(stats.rankdata(first), stats.rankdata(second))[0, 1])


def spearman_within(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> float | None:
    """Return the mean of Spearman's correlation within each group, weighted by the groups' sizes."""
    found = [(spearman(first[rows], second[rows]), len(rows)) for rows in _members(groups)]
    known = [(value, size) for value, size in found if value is not None]
    return sum(value * size for value, size in known) / sum(size for _, size in known) if known else None


def duels(scores: np.ndarray, feedback: Feedback, groups: np.ndarray) -> np.ndarray:
    """Return two columns for each clip: how many of its wins by people the scores agree with, and how many it has.

    A pair is two differently rated clips of one group, or a vote within a group that was no tie. Equal scores count
    half.
    """
    tally = np.zeros((len(scores), 2))
    rated = np.flatnonzero(feedback.rated)
    for rows in (rated[members] for members in _members(groups[rated])):
        better = feedback.rating[rows, None] > feedback.rating[rows] + 1e-9
        agreed = (np.sign(scores[rows, None] - scores[rows]) + 1) / 2
        tally[rows] = np.column_stack([(agreed * better).sum(axis=1), better.sum(axis=1)])
    for left, right, outcome in feedback.votes:
        if outcome and groups[left] == groups[right]:
            tally[left] += (np.sign(scores[left] - scores[right]) * outcome + 1) / 2, 1
    return tally


def one_against_the_rest(clips: np.ndarray, raters: np.ndarray, values: np.ndarray) -> float | None:
    """Return Spearman's correlation of a rater with the mean of the others, on the clips that they share."""
    clip = np.unique(clips, return_inverse=True)[1]
    totals, counts = np.bincount(clip, values)[clip], np.bincount(clip)[clip]
    shared = counts > 1
    return spearman_within(values[shared], (totals - values)[shared] / (counts[shared] - 1), raters[shared])


def over_sources(figure: Callable[[np.ndarray], float | None], sources: np.ndarray, least: float) -> Interval | None:
    """Return `figure` of all rows, with a 95% jackknife interval that leaves out whole sources.

    `figure` takes a mask of rows, and `least` is its lowest possible value.
    """
    whole = figure(np.ones(len(sources), bool))
    if whole is None:
        return None
    blocks = np.unique(sources, return_inverse=True)[1] % MOST_BLOCKS
    without = [figure(blocks != block) for block in np.unique(blocks)]
    if len(without) < FEWEST_SOURCES or None in without:
        return {"mean": whole, "low": None, "high": None}
    half = float(stats.t.ppf(0.975, len(without) - 1) * np.sqrt((len(without) - 1) * np.var(np.array(without))))
    return {"mean": whole, "low": max(whole - half, least), "high": min(whole + half, 1)}


def _members(groups: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.unique(groups[order], return_index=True)[1][1:])
