"""How much a clip moves. It shares no code and no estimator with the reward, which it keeps honest."""

from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from anialign.video import Video

LONGEST_SIDE = 256


def mean_flow(clip: Path) -> float:
    """Mean length of Farnebäck flow between neighbouring frames, in short sides per frame."""
    lengths = [
        np.linalg.norm(cv2.calcOpticalFlowFarneback(first, second, None, 0.5, 3, 9, 3, 5, 1.1, 0), axis=-1).mean()
        / min(first.shape)
        for first, second in pairwise(map(_evenly_lit, Video(clip).frames()))
    ]
    return float(np.mean(lengths))


def _evenly_lit(frame: np.ndarray) -> np.ndarray:
    """The estimator takes a change of brightness for movement."""
    scale = min(1, LONGEST_SIDE / max(frame.shape))
    grey = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return grey.astype(np.float32) * (128 / max(float(grey.mean()), 16))
