"""Optical flow between drawings, and moving one drawing onto another with it."""

from functools import lru_cache

import cv2
import numpy as np


def grey(drawing: np.ndarray) -> np.ndarray:
    """At a fixed brightness, so that flicker does not read as movement."""
    values = cv2.cvtColor(drawing, cv2.COLOR_RGB2GRAY)
    return cv2.convertScaleAbs(values, alpha=110 / max(float(values.mean()), 30))


def flow_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pixel of the first grey image, how far it has moved in the second."""
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    return estimator.calc(first, second, None)


@lru_cache(maxsize=16)
def pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    return np.dstack(list(np.indices(shape[:2], dtype=np.float32))[::-1])


def pulled_back(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """The second image of `flow_between`, moved to where things were in the first."""
    return cv2.remap(image, pixel_grid(flow.shape) + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def beyond(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(value - high, low - value), 0)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(channel_sum(np.square(vectors)))


def channel_sum(image: np.ndarray) -> np.ndarray:
    """NumPy's own sum over so short an axis takes a hundred times as long."""
    return cv2.transform(image, np.ones((1, image.shape[-1]), np.float32))
