"""These functions corrupt a clip, or change it in ways that should not matter to a reward."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from anialign.io.video import Reel, read_frames, write_video
from anialign.models.rewards.anime.features.footage import pulled_back, resized


@dataclass(frozen=True)
class Original:
    """This is the clip that a corruption starts from."""

    reel: Reel
    masks: np.ndarray | None
    """The masks say where the characters are in each key frame, on the patch grid."""
    stranger: np.ndarray
    """This picture shows a character who is not in the clip."""

    @property
    def side(self) -> float:
        return float(np.sqrt(self.reel.width * self.reel.height))

    def mapped(self, change: Callable[[int, np.ndarray], np.ndarray]) -> Reel:
        return replace(self.reel, pixels=[change(index, frame) for index, frame in enumerate(self.reel.pixels)])

    def picked(self, indices: np.ndarray) -> Reel:
        return replace(self.reel, pixels=[self.reel.pixels[index] for index in indices])

    def from_midway(self, change: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Reel:
        """Return the clip with `change(frame, mask)` blended into the characters during its second half."""

        def blend(index: int, frame: np.ndarray) -> np.ndarray:
            assert self.masks is not None
            patches = self.masks[index * len(self.masks) // len(self.reel)] > 0
            if 2 * index < len(self.reel) or not patches.any():
                return frame
            closed = cv2.morphologyEx(patches.astype(np.float32), cv2.MORPH_CLOSE, np.ones((3, 3)))
            mask = cv2.resize(closed, frame.shape[1::-1])
            return cv2.blendLinear(change(frame, mask), frame, mask, 1 - mask)

        return self.mapped(blend)


Change = Callable[[Original, np.random.Generator], Reel]


def flicker(original: Original, rng: np.random.Generator, depth: float = 0.1) -> Reel:
    return original.mapped(lambda _, frame: cv2.convertScaleAbs(frame, alpha=1 + rng.uniform(-depth, depth)))


def mild_flicker(original: Original, rng: np.random.Generator) -> Reel:
    return flicker(original, rng, 0.05)


def shuffled(original: Original, rng: np.random.Generator) -> Reel:
    """Return the clip with each frame moved by up to a third of a second."""
    count = len(original.reel)
    return original.picked(np.argsort(np.arange(count) + rng.uniform(-1, 1, count) * max(original.reel.fps / 3, 3)))


def jitter(original: Original, rng: np.random.Generator) -> Reel:
    return original.mapped(lambda _, frame: _displaced(frame, rng.normal(0, 0.007 * original.side, (1, 1, 2))))


def line_boil(original: Original, rng: np.random.Generator) -> Reel:
    return original.mapped(lambda _, frame: _displaced(frame, rng.normal(0, 0.003 * original.side, (24, 24, 2))))


def frozen(original: Original, rng: np.random.Generator) -> Reel:
    return original.picked(np.zeros(len(original.reel), int))


def frozen_with_grain(original: Original, rng: np.random.Generator) -> Reel:
    return noise(replace(original, reel=frozen(original, rng)), rng, 6)


def frozen_with_pan(original: Original, rng: np.random.Generator) -> Reel:
    first, step = original.reel.pixels[0], 0.08 * original.side / len(original.reel)
    return original.mapped(lambda index, _: _displaced(first, np.array([[[index * step, 0]]])))


def blur(original: Original, rng: np.random.Generator) -> Reel:
    return original.mapped(lambda _, frame: cv2.GaussianBlur(frame, (0, 0), max(0.006 * original.side, 1)))


def noise(original: Original, rng: np.random.Generator, strength: float = 14) -> Reel:
    grains = rng.normal(0, strength, (5, *original.reel.pixels[0].shape)).astype(np.int16)
    return original.mapped(
        lambda index, frame: cv2.add(frame, np.roll(grains[index % 5], index, axis=0), dtype=cv2.CV_8U)
    )


def warped_character(original: Original, rng: np.random.Generator) -> Reel:
    field = rng.normal(0, 0.02 * original.side, (12, 12, 2))
    return original.from_midway(lambda frame, _: _displaced(frame, field))


def recoloured_character(original: Original, rng: np.random.Generator) -> Reel:
    return original.from_midway(lambda frame, _: np.roll(frame, 1, axis=-1))


def replaced_character(original: Original, rng: np.random.Generator) -> Reel:
    def paste(frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
        left, top, width, height = cv2.boundingRect((mask > 0).astype(np.uint8))
        pasted = frame.copy()
        pasted[top : top + height, left : left + width] = resized(original.stranger, width, height)
        return pasted

    return original.from_midway(paste)


def recoded(original: Original, rng: np.random.Generator) -> Reel:
    reel = original.reel
    with tempfile.TemporaryDirectory() as folder:
        even = np.stack(reel.pixels)[:, : reel.height // 2 * 2, : reel.width // 2 * 2]
        write_video(Path(folder, "clip.mp4"), even, reel.fps, crf=23, preset="veryfast")
        return replace(reel, pixels=list(read_frames(Path(folder, "clip.mp4"))))


def rescaled(original: Original, rng: np.random.Generator) -> Reel:
    """Return the clip smaller by a fifth, or larger where shrinking would lose what little detail it has."""
    scale = 0.8 if original.side >= 400 else 1.25
    return original.mapped(lambda _, frame: resized(frame, round(scale * frame.shape[1]), round(scale * len(frame))))


def doubled(original: Original, rng: np.random.Generator) -> Reel:
    return replace(original.picked(np.arange(2 * len(original.reel)) // 2), fps=2 * original.reel.fps)


def on_twos(original: Original, rng: np.random.Generator) -> Reel:
    return original.picked(np.arange(len(original.reel)) // 2 * 2)


def _displaced(frame: np.ndarray, field: np.ndarray) -> np.ndarray:
    return pulled_back(frame, cv2.resize(field.astype(np.float32), frame.shape[1::-1], interpolation=cv2.INTER_CUBIC))
