"""These functions corrupt a clip, or change it in ways that should not matter to a reward.

A strength of 1 is plain to see.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from anialign.io.video import Reel, read_frames, write_video
from anialign.models.rewards.anime import warps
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


Change = Callable[[Original, np.random.Generator, float], Reel]


def flicker(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    depth = 0.1 * strength
    return original.mapped(lambda _, frame: cv2.convertScaleAbs(frame, alpha=1 + rng.uniform(-depth, depth)))


def mild_flicker(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    return flicker(original, rng, strength / 2)


def shuffled(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    """Return the clip with each frame moved by up to a third of a second."""
    count, reach = len(original.reel), max(strength * original.reel.fps / 3, 3)
    return original.picked(np.argsort(np.arange(count) + rng.uniform(-1, 1, count) * reach))


def jitter(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    reach = 0.007 * strength * original.side
    return original.mapped(lambda _, frame: _displaced(frame, rng.normal(0, reach, (1, 1, 2))))


def line_boil(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    reach = 0.003 * strength * original.side
    return original.mapped(lambda _, frame: _displaced(frame, rng.normal(0, reach, (24, 24, 2))))


def frozen(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    return original.picked(np.zeros(len(original.reel), int))


def frozen_with_grain(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    return noise(replace(original, reel=frozen(original, rng, strength)), rng, strength * 3 / 7)


def frozen_with_pan(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    first, step = original.reel.pixels[0], 0.08 * strength * original.side / len(original.reel)
    return original.mapped(lambda index, _: _displaced(first, np.array([[[index * step, 0]]])))


def stalled(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    """Return the clip held on one drawing from partway through."""
    count = len(original.reel)
    return original.picked(np.minimum(np.arange(count), max(round(count / (1 + 1.5 * strength)), 1)))


def sliding_cutout(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    """Return the first frame, with a copy of its middle sliding over it."""
    first, (height, width) = original.reel.pixels[0], original.reel.pixels[0].shape[:2]
    outline = (width / 2, height / 2), (rng.uniform(0.25, 0.45) * width, rng.uniform(0.4, 0.7) * height), 0
    mask = cv2.ellipse(np.zeros((height, width), np.float32), outline, (1,), cv2.FILLED)
    step = 0.2 * strength * width / len(original.reel) * np.array([[[rng.choice([-1, 1]), rng.uniform(-0.4, 0.4)]]])

    def slide(index: int, _: np.ndarray) -> np.ndarray:
        cutout, cover = (_displaced(layer, index * step) for layer in (first, mask))
        return cv2.blendLinear(cutout, first, cover, 1 - cover)

    return original.mapped(slide)


def warping(warp: warps.Warp) -> Change:
    """Return the corruption that lays a warp over a clip. It has the warp's name."""

    def change(original: Original, rng: np.random.Generator, strength: float) -> Reel:
        field, fps = warp(rng), original.reel.fps
        return original.mapped(
            lambda index, frame: _displaced(frame, strength * warps.displacement(field, frame.shape, index / fps))
        )

    change.__name__ = warp.__name__
    return change


def blur(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    return original.mapped(lambda _, frame: cv2.GaussianBlur(frame, (0, 0), strength * max(0.006 * original.side, 1)))


def noise(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    grains = rng.normal(0, 14 * strength, (5, *original.reel.pixels[0].shape)).astype(np.int16)
    return original.mapped(
        lambda index, frame: cv2.add(frame, np.roll(grains[index % 5], index, axis=0), dtype=cv2.CV_8U)
    )


def double_image(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    offset = 0.012 * strength * original.side * np.array([[[1, rng.uniform(-1, 1)]]])
    return original.mapped(lambda _, frame: cv2.addWeighted(frame, 0.55, _displaced(frame, offset), 0.45, 0))


def blocky(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    def crush(_: int, frame: np.ndarray) -> np.ndarray:
        encoded = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, round(6 / strength)])[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))

    return original.mapped(crush)


def glitches(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    """Return the clip with a band of every other frame torn sideways."""

    def tear(index: int, frame: np.ndarray) -> np.ndarray:
        top, torn = int(rng.uniform(0, 0.8) * len(frame)), frame.copy()
        band = np.s_[top : top + len(frame) // 5]
        torn[band] = np.roll(frame[band], index % 2 * round(0.08 * strength * original.side), axis=1)
        return torn

    return original.mapped(tear)


def colour_drift(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    step = 40 * strength * rng.permutation([1, rng.uniform(-1, 1), -0.6]) / len(original.reel)
    return original.mapped(lambda index, frame: cv2.transform(frame, np.column_stack([np.eye(3), index * step])))


def dissolved(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    """Return the clip fading towards the stranger's picture."""
    stranger = resized(original.stranger, original.reel.width, original.reel.height)
    shares = np.minimum(np.linspace(0, 0.7 * strength, len(original.reel)), 1)
    return original.mapped(lambda index, frame: cv2.addWeighted(frame, 1 - shares[index], stranger, shares[index], 0))


def washed_out(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    shares = np.minimum(np.linspace(0, 0.5 * strength, len(original.reel)), 1)
    return original.mapped(lambda n, frame: cv2.convertScaleAbs(frame, alpha=1 - shares[n], beta=190 * shares[n]))


def warped_character(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    field = rng.normal(0, 0.02 * strength * original.side, (12, 12, 2))
    return original.from_midway(lambda frame, _: _displaced(frame, field))


def recoloured_character(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    share = min(strength, 1)
    return original.from_midway(lambda frame, _: cv2.addWeighted(np.roll(frame, 1, -1), share, frame, 1 - share, 0))


def replaced_character(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    def paste(frame: np.ndarray, mask: np.ndarray) -> np.ndarray:
        left, top, width, height = cv2.boundingRect((mask > 0).astype(np.uint8))
        pasted = frame.copy()
        pasted[top : top + height, left : left + width] = resized(original.stranger, width, height)
        return pasted

    return original.from_midway(paste)


def recoded(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    reel = original.reel
    with tempfile.TemporaryDirectory() as folder:
        even = np.stack(reel.pixels)[:, : reel.height // 2 * 2, : reel.width // 2 * 2]
        write_video(Path(folder, "clip.mp4"), even, reel.fps, crf=round(19 + 4 * strength), preset="veryfast")
        return replace(reel, pixels=list(read_frames(Path(folder, "clip.mp4"))))


def rescaled(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    """Return the clip smaller by a fifth, or larger where shrinking would lose what little detail it has."""
    scale = (0.8 if original.side >= 400 else 1.25) ** strength
    return original.mapped(lambda _, frame: resized(frame, round(scale * frame.shape[1]), round(scale * len(frame))))


def doubled(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    return replace(original.picked(np.arange(2 * len(original.reel)) // 2), fps=2 * original.reel.fps)


def on_twos(original: Original, rng: np.random.Generator, strength: float) -> Reel:
    return original.picked(np.arange(len(original.reel)) // 2 * 2)


def _displaced(frame: np.ndarray, field: np.ndarray) -> np.ndarray:
    return pulled_back(frame, cv2.resize(field.astype(np.float32), frame.shape[1::-1], interpolation=cv2.INTER_CUBIC))
