"""A single picture has these features: the patch network's output, its sharpness, its grain and its colours."""

from dataclasses import dataclass

import cv2
import numpy as np

from anialign.models.rewards.anime.features.footage import channel_sum


@dataclass(frozen=True)
class Patches:
    """This is the patch network's output for one picture."""

    pixels: np.ndarray
    summary: np.ndarray
    tokens: np.ndarray
    """The tokens have the shape [row, column, feature]."""
    attention: np.ndarray
    """This is the class token's attention to each patch, as [row, column]."""


def flat(grid: np.ndarray) -> np.ndarray:
    return grid.reshape(-1, *grid.shape[2:])


def sharpness(image: np.ndarray) -> float:
    """Return the strongest edges' slope at a fine scale over that at a coarse one. Grain is too weak to count."""
    # A bar or a line along the frame's edge would be the strongest edge of all.
    rows, columns = (slice(length // 10, -(length // 10)) for length in image.shape[:2])
    values = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[rows, columns].astype(np.float32)
    fine, coarse = (_slope(cv2.GaussianBlur(values, (0, 0), sigma)) for sigma in (0.8, 3))
    return float(np.quantile(fine, 0.99) / (np.quantile(coarse, 0.99) + 1))


def grain(image: np.ndarray) -> float:
    """Return the fine variation in the flatter parts of the picture, in levels out of 255."""
    values = image.astype(np.float32)
    fine = channel_sum(cv2.absdiff(values, cv2.blur(values, (3, 3)))) / 3
    return float(np.quantile(cv2.blur(fine, (7, 7)), 0.3))


def lab(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)


def palette(image: np.ndarray) -> np.ndarray:
    """Return the colours' quantiles along 13 directions. The distance between two is a sliced Wasserstein distance."""
    directions = np.indices((3, 3, 3)).reshape(3, -1).T[:13] - 1.0
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    colours = lab(cv2.resize(image, (48, 48), interpolation=cv2.INTER_AREA)).reshape(-1, 3)
    # Sorted first only for speed: NumPy partitions once for each quantile.
    return np.quantile(np.sort(directions @ colours.T), np.linspace(0.02, 0.98, 25), axis=1).ravel().astype(np.float32)


def _slope(values: np.ndarray) -> np.ndarray:
    return cv2.magnitude(cv2.Sobel(values, -1, 1, 0), cv2.Sobel(values, -1, 0, 1))
