"""What a reward is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from anialign.errors import BadMedia, UserError
from anialign.io.images import read_image
from anialign.io.video import without_bars

Scores = dict[str, float | None]
"""From 0 to 1, by name. None where a score does not apply."""
MOST_BYTES_IN_MEMORY = 4 * 2**30


@dataclass(frozen=True, eq=False)
class Sample:
    """A clip in memory, with what it was made from. Pictures are uint8 RGB."""

    frames: np.ndarray
    """[frame, height, width, 3]."""
    fps: float
    prompt: str = ""
    image: np.ndarray | None = None
    last_image: np.ndarray | None = None
    name: str = "a clip in memory"
    """What messages call it."""

    def __post_init__(self) -> None:
        for field_name, axes in (("frames", 4), ("image", 3), ("last_image", 3)):
            pixels = getattr(self, field_name)
            if pixels is None and axes == 3:
                continue
            if not isinstance(pixels, np.ndarray) or (pixels.dtype, pixels.ndim, pixels.shape[-1:]) != (
                np.uint8,
                axes,
                (3,),
            ):
                found = (
                    f"{pixels.dtype} {list(pixels.shape)}" if isinstance(pixels, np.ndarray) else type(pixels).__name__
                )
                wanted = f"[{'frame, ' * (axes == 4)}height, width, 3]"
                raise UserError(f"{self.name}: {field_name} is {found}, and must be a uint8 array {wanted}.")
        if len(self.frames) < 2 or not self.fps > 0:
            raise UserError(f"{self.name}: a clip needs two frames or more, and an fps above 0.")

    def load(self) -> Sample:
        """Return a copy, which a plug-in may draw on."""
        first, last = (None if image is None else image.copy() for image in (self.image, self.last_image))
        return Sample(self.frames.copy(), self.fps, self.prompt, first, last, self.name)


@dataclass(frozen=True)
class Take:
    """A sample that lies in files, and is read only as far as a reward needs."""

    clip: Path
    prompt: str
    image: Path | None
    """The start image as the generator saw it."""
    last_image: Path | None = None

    @property
    def name(self) -> str:
        return str(self.clip)

    def load(self) -> Sample:
        video, box = without_bars(self.clip, self.image)
        if 3 * len(video) * video.width * video.height > MOST_BYTES_IN_MEMORY:
            raise BadMedia(f"{self.clip}: a reward plug-in takes a clip whole, and this one has over 4 GB of pixels.")
        first, last = (read_image(image)[box] if image else None for image in (self.image, self.last_image))
        return Sample(np.stack(list(video.frames())), video.fps, self.prompt, first, last, self.name)


@dataclass(frozen=True)
class Judgement:
    scores: Scores
    size: dict[str, int] = field(default_factory=dict)
    """`frames`, `width` and `height`, if the reward had to open the clip."""
    notes: list[str] = field(default_factory=list)


class RewardModel(ABC):
    """The built-in reward and every plug-in are called through this."""

    weights: Mapping[str, float]
    """The names of its scores, and how much each counts in the total."""

    @abstractmethod
    def __call__(self, batch: Sequence[Sample | Take]) -> Sequence[Judgement]:
        """Judge each clip. Several threads may call this at once."""


def weighted_mean(scores: Mapping[str, float | None], weights: Mapping[str, float]) -> float | None:
    """Return the mean of the scores that apply, or None if none that counts does."""
    given = {name: score for name in weights if (score := scores[name]) is not None}
    total = sum(weights[name] for name in given)
    return sum(weights[name] * score for name, score in given.items()) / total if total else None
