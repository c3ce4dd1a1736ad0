"""Arrival is whether an in-betweened clip ends on its last image, and gets there without a jump.

It compares pixels, so no network and no rating enters it.
"""

from pathlib import Path

import cv2
import numpy as np

from anialign.io.cache import Arrays, cached
from anialign.io.files import digest
from anialign.io.fingerprints import code_digest
from anialign.io.images import as_pixels, fitted
from anialign.io.video import READER_DIGEST, WHOLE, Reel, clip_digest, without_bars
from anialign.models.rewards.anime.features import footage, picture
from anialign.models.rewards.base import Sample, Take

CODE = code_digest(map(Path, (footage.__file__, picture.__file__, __file__)))
SIDE = 96
# In Lab units: what a VAE and a codec do to a pixel, and the least distance between key frames, which a loop has.
NOISE, LEAST_GAP = 2, 3
STEP_SECONDS = 0.25
"""A jump is a change within this time. Wan's four frames to a latent, and drawings on threes, both fit in it."""
USUAL_LEAD = 1.25
"""An action's largest step is often this many times its next largest."""


def arrival(item: Sample | Take) -> float:
    """Return the score of a clip that has a last image, from 0 to 1."""
    assert item.last_image is not None
    if isinstance(item, Sample):
        return float(_measure(Reel(list(item.frames), item.fps), item.image, item.last_image)["arrival"])
    clip, first, last = item.clip, item.image, item.last_image
    key = digest(CODE, READER_DIGEST, [file and clip_digest(file) for file in (clip, first, last)])
    return float(cached("arrival", key, lambda: _measure(clip, first, last))["arrival"])


def _measure(clip: Path | Reel, first: Path | np.ndarray | None, last: Path | np.ndarray) -> Arrays:
    video, box = without_bars(clip, first)
    target = as_pixels(last)
    if first is not None and box != WHOLE:
        target = fitted(target, *as_pixels(first).shape[1::-1])[box]
    places = np.linspace(0, len(video) - 1, min(len(video), footage.MOST_FRAMES)).round().astype(int)
    frames = list(map(_thumbnail, video.frames(places)))
    target = _thumbnail(fitted(target, video.width, video.height))
    gap = max(_distance(frames[0], target), LEAST_GAP)
    span = int(np.clip(round(STEP_SECONDS * video.fps * len(frames) / len(video)), 1, max(len(frames) // 4, 1)))
    # Amid fast motion, only neighbouring frames are alike enough for a jump to stand out.
    jump = max(_jump(frames, apart, gap) for apart in {1, span})
    return {"arrival": np.array(max(1 - _distance(frames[-1], target) / gap, 0) * (1 - jump))}


def _jump(frames: list[np.ndarray], span: int, gap: float) -> float:
    """Return by how much the largest change in `span` frames exceeds those at other times, from 0 to 1."""
    steps = np.array([_distance(before, after) for before, after in zip(frames, frames[span:], strict=False)])
    apart = np.abs(np.arange(len(steps)) - steps.argmax()) >= span
    return float(max(steps.max() - USUAL_LEAD * steps[apart].max(initial=0), 0) / max(gap, steps.max()))


def _thumbnail(frame: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(picture.lab(footage.scaled_to_area(frame, SIDE)), (0, 0), 1)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return a root mean square, in which a small figure counts although the scenery around it holds still."""
    return float(np.sqrt(np.square(np.maximum(footage.length(first - second) - NOISE, 0)).mean()))
