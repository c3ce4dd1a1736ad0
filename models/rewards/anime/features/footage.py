"""One pass over a clip gives its distinct drawings and a few key frames. Optical flow relates the drawings."""

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from anialign.io.video import Reel, Video

# A longer clip is read in evenly spaced stretches, so that time and memory stay bounded.
MOST_FRAMES = 480
STRETCHES = 10
KEY_SIDE, FLOW_SIDE = 320, 160
# Two frames are one held drawing when they differ by no more than a codec makes them, in levels out of 255.
HELD_MEAN, HELD_PEAK = 0.7, 8


@dataclass(frozen=True)
class Stretch:
    """A stretch is a run of consecutive drawings. A drawing held over several frames appears once."""

    drawings: list[np.ndarray]
    starts: list[float]
    """These are the times at which the drawings appear, in seconds."""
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
    """Return the indices of the key frames.

    Each ends its share of the clip, since the first frame is the start image and says nothing of the generator.
    """
    return [math.ceil(count * (number + 1) / key_frames) - 1 for number in range(key_frames)]


def scaled_to_area(image: np.ndarray, side: int, multiple: int = 1) -> np.ndarray:
    """Return an image scaled to the area of a square, in its own shape.

    Its resolution would give a clip's generator away.
    """
    stretch = math.sqrt(min(max(image.shape[1] / image.shape[0], 1 / 4), 4))
    width, height = (multiple * round(length / multiple) for length in (side * stretch, side / stretch))
    return resized(image, width, height)


def resized(image: np.ndarray, width: int, height: int) -> np.ndarray:
    shrinks = width <= image.shape[1] and height <= image.shape[0]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def _held(drawing: np.ndarray, frame: np.ndarray) -> bool:
    """Return whether a frame is the drawing before it, held."""
    difference = np.abs(cv2.blur(drawing.astype(np.float32) - frame, (3, 3)))
    return bool(difference.mean() < HELD_MEAN and difference.max() < HELD_PEAK)


def grey(drawing: np.ndarray) -> np.ndarray:
    """Return a drawing in grey at a fixed brightness, so that flicker does not read as movement."""
    values = cv2.cvtColor(drawing, cv2.COLOR_RGB2GRAY)
    return cv2.convertScaleAbs(values, alpha=110 / max(float(values.mean()), 30))


def flow_between(first: np.ndarray, second: np.ndarray, fine: bool = False) -> np.ndarray:
    """Return, for each pixel of the first grey image, how far it has moved in the second."""
    estimator = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(0 if fine else 1)
    return estimator.calc(first, second, None)


@lru_cache(maxsize=16)
def pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    return np.dstack(list(np.indices(shape[:2], dtype=np.float32))[::-1])


def pulled_back(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Return the second image of `flow_between`, moved to where things were in the first."""
    return cv2.remap(image, pixel_grid(flow.shape) + flow, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def beyond(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(value - high, low - value), 0)


def length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(channel_sum(np.square(vectors)))


def channel_sum(image: np.ndarray) -> np.ndarray:
    """Return the sum over the last axis. NumPy's sum over so short an axis takes a hundred times as long."""
    return cv2.transform(image, np.ones((1, image.shape[-1]), np.float32))
