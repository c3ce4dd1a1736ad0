"""How far pixels move, whatever moves them. It shares no code and no estimator with the reward."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

LONGEST_SIDE = 256


def flow_in(frames: Iterable[np.ndarray]) -> float:
    """Return the mean length of the flow between neighbouring frames, in short sides per frame."""
    flows = (flow_between(*pair) for pair in pairwise(frames))
    return float(np.mean([np.linalg.norm(flow, axis=-1).mean() / min(flow.shape[:2]) for flow in flows]))


def flow_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return cv2.calcOpticalFlowFarneback(_evenly_lit(first), _evenly_lit(second), None, 0.5, 3, 9, 3, 5, 1.1, 0)


def shrunk(frame: np.ndarray) -> np.ndarray:
    scale = min(1, LONGEST_SIDE / max(frame.shape))
    return cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _evenly_lit(frame: np.ndarray) -> np.ndarray:
    """Return the frame in grey at a fixed brightness, since the estimator takes a change of it for movement."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    return grey.astype(np.float32) * (128 / max(float(grey.mean()), 16))
