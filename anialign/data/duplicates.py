"""Signatures find pictures and clips that are the same but for codec, size or brightness."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from anialign.io.video import Reel, Video
from anialign.io.video.bars import picture_box

LEAST_CORRELATION = 0.995
ROWS_AT_ONCE = 1024


def image_signature(image: np.ndarray) -> np.ndarray:
    return frames_signature([image[picture_box([image])]], 14)


def clip_signature(video: Video | Reel) -> np.ndarray:
    wanted = [len(video) * part // 6 for part in (1, 3, 5)]
    frames = {index: frame for index, frame in enumerate(video.frames()) if index in wanted}
    return frames_signature(frames[index] for index in wanted)


def frames_signature(frames: Iterable[np.ndarray], side: int = 8) -> np.ndarray:
    """Return a unit vector for the frames. The dot product of two is the correlation of their thumbnails."""
    small = np.stack([cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA) for frame in frames]).astype(float)
    vector = (small - small.mean(axis=(0, 1, 2))).ravel()
    return (vector / max(np.linalg.norm(vector), 1)).astype(np.float32)


def near_duplicates(signatures: Sequence[np.ndarray], sides: Sequence[object]) -> Iterator[tuple[int, int]]:
    """Yield the index of each item that has a near-duplicate before it, and that of the closest one.

    Items with equal `sides`, such as one split, are not compared.
    """
    vectors, side = np.array(signatures), np.unique(np.array(sides), return_inverse=True)[1]
    for first in range(0, len(vectors), ROWS_AT_ONCE):
        rows = np.arange(first, min(first + ROWS_AT_ONCE, len(vectors)))
        likeness = vectors[rows] @ vectors[: rows[-1] + 1].T
        likeness[:, first:] = np.tril(likeness[:, first:], -1)
        likeness[side[rows, None] == side[: rows[-1] + 1]] = 0
        found = likeness.max(axis=1) >= LEAST_CORRELATION
        yield from zip(rows[found].tolist(), likeness[found].argmax(axis=1).tolist(), strict=True)
