"""One pass over a clip: its distinct drawings at a small size, and a few key frames at a larger one."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from anialign.video import Reel, Video

# A longer clip is read in evenly spaced stretches, so that time and memory stay bounded.
MOST_FRAMES = 480
STRETCHES = 10
KEY_SIDE = 320
# Two frames are one held drawing when they differ by no more than a codec makes them, in levels out of 255.
HELD_MEAN, HELD_PEAK = 0.7, 8


@dataclass(frozen=True)
class Stretch:
    """Consecutive drawings. A drawing held over several frames appears once."""

    drawings: list[np.ndarray]
    starts: list[float]
    """When each drawing appears, in seconds."""
    end: float


@dataclass(frozen=True)
class Footage:
    stretches: list[Stretch]
    keys: list[np.ndarray]
    key_times: np.ndarray


def read_footage(video: Video | Reel, side: int, key_frames: int) -> Footage:
    count = len(video)
    key_places = key_indices(count, key_frames)
    length = count if count <= MOST_FRAMES else MOST_FRAMES // STRETCHES
    firsts = [0] if count <= MOST_FRAMES else np.linspace(0, count - length, STRETCHES).astype(int).tolist()
    stretches = [Stretch([], [], (first + length) / video.fps) for first in firsts]
    owner = {first + step: stretch for first, stretch in zip(firsts, stretches, strict=True) for step in range(length)}

    keys = {}
    wanted = sorted({*owner, *key_places})
    for index, frame in zip(wanted, video.frames(wanted), strict=True):
        if index in key_places:
            keys[index] = scaled_to_area(frame, KEY_SIDE)
        if stretch := owner.get(index):
            drawing = scaled_to_area(frame, side)
            if not stretch.drawings or not _held(stretch.drawings[-1], drawing):
                stretch.drawings.append(drawing)
                stretch.starts.append(index / video.fps)
    return Footage(stretches, [keys[index] for index in key_places], np.array(key_places) / video.fps)


def key_indices(count: int, key_frames: int) -> list[int]:
    """Each ends its share of the clip: the first frame is the start image, and says nothing of the generator."""
    return [math.ceil(count * (number + 1) / key_frames) - 1 for number in range(key_frames)]


def scaled_to_area(image: np.ndarray, side: int, multiple: int = 1) -> np.ndarray:
    """Keeps the shape and forgets the resolution, which would give a clip's generator away."""
    stretch = math.sqrt(min(max(image.shape[1] / image.shape[0], 1 / 4), 4))
    width, height = (multiple * round(length / multiple) for length in (side * stretch, side / stretch))
    return resized(image, width, height)


def resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    shrinks = width <= image.shape[1] and height <= image.shape[0]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def _held(drawing: np.ndarray, frame: np.ndarray) -> bool:
    difference = np.abs(cv2.blur(drawing.astype(np.float32) - frame, (3, 3)))
    return bool(difference.mean() < HELD_MEAN and difference.max() < HELD_PEAK)
