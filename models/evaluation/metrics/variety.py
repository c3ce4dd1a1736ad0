"""How differently takes of one prompt move: where and when, not how well they are drawn."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np

from anialign.io.video import without_bars

THUMBNAIL_FRAMES, THUMBNAIL_SIDE = 8, 32
# In shares of a frame's mean level. Less is grain or a drifting colour, and more is all alike movement.
NO_CHANGE, FULL_CHANGE = 0.08, 0.3
# Takes that overlap more than the first are one answer drawn twice, and less than the second are two answers.
SAME, DIFFERENT = 0.85, 0.65


def thumbnails(clip: Path, image: Path | None = None) -> np.ndarray:
    video, _ = without_bars(clip, image)
    frames = video.frames(np.linspace(0, len(video) - 1, THUMBNAIL_FRAMES).round().astype(int))
    small = np.stack([cv2.resize(frame, (THUMBNAIL_SIDE,) * 2, interpolation=cv2.INTER_AREA) for frame in frames])
    # Each frame at one brightness, or flicker would pass for variety, and removing it for a loss.
    return small / np.maximum(small.mean(axis=(1, 2, 3), keepdims=True), 16)


def diversity(takes: Sequence[np.ndarray]) -> float:
    """Return the mean difference between the thumbnails of neighbouring seeds. Faults add to it."""
    return float(np.abs(np.diff(takes, axis=0)).mean())


def differences(takes: Sequence[np.ndarray]) -> np.ndarray:
    """Return, for each two takes' thumbnails, how surely they move in different ways, from 0 to 1."""
    changes = [np.interp(np.abs(take - take[0]).max(axis=-1), (NO_CHANGE, FULL_CHANGE), (0, 1)) for take in takes]
    overlaps = [
        (2 * (one * other).sum() + 1) / (np.square(one).sum() + np.square(other).sum() + 1)
        for one, other in combinations(changes, 2)
    ]
    return np.interp(overlaps, (DIFFERENT, SAME), (1, 0))


def soundness(rewards: Sequence[Sequence[float]]) -> np.ndarray:
    """Return a weight for each prompt, given the rewards of the baseline's takes of it. The weights' mean is 1.

    Takes that differ and yet score alike are different right answers. Where one scores far less, it is a fault.
    """
    gaps = np.array([np.std(takes) for takes in rewards])
    weights = 1 / (1 + (gaps / (np.median(gaps) + 1e-9)) ** 2)
    return weights / weights.mean()
