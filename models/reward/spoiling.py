"""Ways to spoil a clip, and ways to change it that should not matter."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from anialign.models.reward.footage import resized
from anialign.models.reward.warping import pulled_back
from anialign.video import Reel, read_frames, write_video


@dataclass(frozen=True)
class Specimen:
    reel: Reel
    masks: np.ndarray | None
    """Where the characters are in each key frame, on the patch grid."""
    stranger: np.ndarray
    """A picture of somebody else."""

    @property
    def side(self) -> float:
        return float(np.sqrt(self.reel.width * self.reel.height))

    def mapped(self, change: Callable[[int, np.ndarray], np.ndarray]) -> Reel:
        return replace(self.reel, pixels=[change(index, frame) for index, frame in enumerate(self.reel.pixels)])

    def picked(self, indices: np.ndarray) -> Reel:
        return replace(self.reel, pixels=[self.reel.pixels[index] for index in indices])

    def from_midway(self, change: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Reel:
        """Blends `change(frame, mask)` into the characters, in the second half of the clip."""

        def blend(index: int, frame: np.ndarray) -> np.ndarray:
            assert self.masks is not None
            patches = self.masks[index * len(self.masks) // len(self.reel)] > 0
            if 2 * index < len(self.reel) or not patches.any():
                return frame
            closed = cv2.morphologyEx(patches.astype(np.float32), cv2.MORPH_CLOSE, np.ones((3, 3)))
            mask = cv2.resize(closed, frame.shape[1::-1])
            return cv2.blendLinear(change(frame, mask), frame, mask, 1 - mask)

        return self.mapped(blend)


Change = Callable[[Specimen, np.random.Generator], Reel]


def flicker(specimen: Specimen, rng: np.random.Generator, depth: float = 0.1) -> Reel:
    return specimen.mapped(lambda _, frame: cv2.convertScaleAbs(frame, alpha=1 + rng.uniform(-depth, depth)))


def mild_flicker(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return flicker(specimen, rng, 0.05)


def shuffled(specimen: Specimen, rng: np.random.Generator) -> Reel:
    """Frames stray by up to a third of a second."""
    count = len(specimen.reel)
    return specimen.picked(np.argsort(np.arange(count) + rng.uniform(-1, 1, count) * max(specimen.reel.fps / 3, 3)))


def jitter(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return specimen.mapped(lambda _, frame: _displaced(frame, rng.normal(0, 0.007 * specimen.side, (1, 1, 2))))


def line_boil(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return specimen.mapped(lambda _, frame: _displaced(frame, rng.normal(0, 0.003 * specimen.side, (24, 24, 2))))


def frozen(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return specimen.picked(np.zeros(len(specimen.reel), int))


def frozen_with_grain(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return noise(replace(specimen, reel=frozen(specimen, rng)), rng, 6)


def frozen_with_pan(specimen: Specimen, rng: np.random.Generator) -> Reel:
    first, step = specimen.reel.pixels[0], 0.08 * specimen.side / len(specimen.reel)
    return specimen.mapped(lambda index, _: _displaced(first, np.array([[[index * step, 0]]])))


def blur(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return specimen.mapped(lambda _, frame: cv2.GaussianBlur(frame, (0, 0), max(0.006 * specimen.side, 1)))


def noise(specimen: Specimen, rng: np.random.Generator, strength: float = 14) -> Reel:
    grains = rng.normal(0, strength, (5, *specimen.reel.pixels[0].shape)).astype(np.int16)
    return specimen.mapped(
        lambda index, frame: cv2.add(frame, np.roll(grains[index % 5], index, axis=0), dtype=cv2.CV_8U)
    )


def warped_character(specimen: Specimen, rng: np.random.Generator) -> Reel:
    field = rng.normal(0, 0.02 * specimen.side, (12, 12, 2))
    return specimen.from_midway(lambda frame, _: _displaced(frame, field))


def recoloured_character(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return specimen.from_midway(lambda frame, _: np.roll(frame, 1, axis=-1))


def replaced_character(specimen: Specimen, rng: np.random.Generator) -> Reel:
    def paste(frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
        left, top, width, height = cv2.boundingRect((mask > 0).astype(np.uint8))
        pasted = frame.copy()
        pasted[top : top + height, left : left + width] = resized(specimen.stranger, width, height)
        return pasted

    return specimen.from_midway(paste)


def recoded(specimen: Specimen, rng: np.random.Generator) -> Reel:
    reel = specimen.reel
    with tempfile.TemporaryDirectory() as folder:
        even = np.stack(reel.pixels)[:, : reel.height // 2 * 2, : reel.width // 2 * 2]
        write_video(Path(folder, "clip.mp4"), even, reel.fps, crf=23, preset="veryfast")
        return replace(reel, pixels=list(read_frames(Path(folder, "clip.mp4"))))


def rescaled(specimen: Specimen, rng: np.random.Generator) -> Reel:
    """Smaller by a fifth; or larger, where that would lose what little detail there is."""
    scale = 0.8 if specimen.side >= 400 else 1.25
    return specimen.mapped(lambda _, frame: resized(frame, round(scale * frame.shape[1]), round(scale * len(frame))))


def doubled(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return replace(specimen.picked(np.arange(2 * len(specimen.reel)) // 2), fps=2 * specimen.reel.fps)


def on_twos(specimen: Specimen, rng: np.random.Generator) -> Reel:
    return specimen.picked(np.arange(len(specimen.reel)) // 2 * 2)


def _displaced(frame: np.ndarray, field: np.ndarray) -> np.ndarray:
    return pulled_back(frame, cv2.resize(field.astype(np.float32), frame.shape[1::-1], interpolation=cv2.INTER_CUBIC))
