"""A cut is a drawing that has little to do with the one before, between calmer ones."""

from itertools import pairwise

import cv2
import numpy as np

from anialign.models.rewards.anime.features.footage import Stretch, flow_between, grey, pulled_back

# Mean differences between two drawings in levels out of 255: as they are, and once flow has aligned them.
LEAST_JUMP, LEAST_MISMATCH = 16, 10
TIMES_ITS_NEIGHBOURS = 2.5


def cut_times(stretch: Stretch) -> list[float]:
    """Return the time of each cut. A flash is none, since another jump follows it at once."""
    pairs = list(pairwise(stretch.drawings))
    jumps = np.pad([cv2.absdiff(*pair).mean() for pair in pairs], 2)
    around = np.max([jumps[:-4], jumps[1:-3], jumps[3:-1], jumps[4:]], axis=0)
    sudden = np.flatnonzero(jumps[2:-2] > np.maximum(LEAST_JUMP, TIMES_ITS_NEIGHBOURS * around))
    return [stretch.starts[number + 1] for number in sudden if _mismatch(*pairs[number]) > LEAST_MISMATCH]


def _mismatch(before: np.ndarray, after: np.ndarray) -> float:
    return float(cv2.absdiff(before, pulled_back(after, flow_between(grey(before), grey(after)))).mean())
