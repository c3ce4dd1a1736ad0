"""How well scores agree with ratings."""

import numpy as np
from scipy import stats


def spearman(scores: np.ndarray, ratings: np.ndarray) -> float | None:
    if len(scores) < 3 or not np.ptp(scores) or not np.ptp(ratings):
        return None
    return float(stats.spearmanr(scores, ratings).statistic)


def pair_accuracy(scores: np.ndarray, ratings: np.ndarray, groups: np.ndarray) -> tuple[float | None, int]:
    """Among differently rated clips of one group: the share put in the raters' order, and how many pairs there are."""
    right, pairs = 0.0, 0
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.unique(groups[order], return_index=True)[1][1:]):
        better = ratings[members, None] > ratings[members] + 1e-9
        right += (np.sign(scores[members, None] - scores[members])[better] + 1).sum() / 2
        pairs += int(better.sum())
    return (right / pairs if pairs else None), pairs


def consensus(clips: np.ndarray, raters: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rated clips, and each one's mean rating once every rater's lenience is taken off.

    Lenience shows only where raters share clips, so one who happened to get the good clips is not marked down.
    """
    names, clip = np.unique(clips, return_inverse=True)
    rater = np.unique(raters, return_inverse=True)[1]
    lenience, means = np.zeros(rater.max(initial=-1) + 1), np.zeros(0)
    for _ in range(50 if len(values) else 0):
        means = np.bincount(clip, values - lenience[rater]) / np.bincount(clip)
        lenience = np.bincount(rater, values - means[clip]) / (np.bincount(rater) + 1)
    return names, means
