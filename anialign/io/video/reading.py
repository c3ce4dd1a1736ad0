"""Every clip is read here. A clip is what a player shows: its frames at their times, in its display shape."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from anialign.errors import BadMedia
from anialign.io import images
from anialign.io.fingerprints import code_digest
from anialign.io.video.animations import FORMATS, Animation, animation_format
from anialign.io.video.frame_folders import FrameFolder
from anialign.io.video.limits import MOST_SECONDS, refuse_long
from anialign.io.video.streams import Stream
from anialign.io.video.timing import steady_rate

SUFFIXES = (
    *(".3gp", ".apng", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".ivf", ".m2t", ".m2ts", ".m2v", ".m4v"),
    *(".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogm", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv"),
    ".y4m",
)
# This is part of every cache key whose value depends on how a clip or a picture is read.
READER_DIGEST = code_digest([*Path(__file__).parent.glob("*.py"), Path(images.__file__)])

Box = tuple[slice, slice]
"""The rows and the columns of a part of a frame."""
WHOLE: Box = np.s_[:, :]


def is_clip_file(path: Path) -> bool:
    """Return whether a file is named as a clip, or is named as a picture and is animated."""
    suffix = path.suffix.lower()
    return suffix in SUFFIXES or (suffix in images.IMAGE_SUFFIXES and path.is_file() and bool(animation_format(path)))


class Video:
    """A video is a clip at a steady frame rate.

    It is decoded one frame at a time, so that memory does not grow with its length.

    A frame that the file stores once and holds is repeated, so the length may be more than `stored_frames`.
    """

    def __init__(self, path: Path, most_seconds: float | None = MOST_SECONDS) -> None:
        self.path, self._source = path, _source(path, most_seconds)
        durations = self._source.durations
        self.stored_frames = len(durations)
        if self.stored_frames < 2:
            raise BadMedia(f"{path}: it has a single frame, so it is a picture and not a clip.")
        refuse_long(path, durations.sum(), most_seconds)
        self.fps, self._places = steady_rate(durations, self._source.stated_fps)
        self._place, self._frame = 0, self._source.frame(0)
        self.height, self.width = self._frame.shape[:2]
        self.stated_size = self.stored_frames, self.width, self.height
        self._box = WHOLE

    def cropped(self, box: Box) -> Video:
        """Return this clip with only a box of each whole frame. `stated_size` stays that of the whole."""
        part = copy(self)
        part._box, (part.height, part.width) = box, self._frame[box].shape[:2]
        return part

    @property
    def is_ordinary(self) -> bool:
        """Whether the file is steady H.264 in MP4 that every program shows as it is read here."""
        steady = np.array_equal(self._places, np.arange(self.stored_frames))
        return isinstance(self._source, Stream) and self._source.is_ordinary and steady

    def __len__(self) -> int:
        return len(self._places)

    def frames(self, indices: Iterable[int] | None = None) -> Iterator[np.ndarray]:
        """Yield frames as RGB, uint8 [height, width, 3]. Any order is exact, and a rising one is the fastest.

        A held frame is the same array each time, so copy one before drawing on it.
        """
        for index in range(len(self)) if indices is None else indices:
            if (place := int(self._places[index])) != self._place:
                self._place, self._frame = place, self._source.frame(place)
            yield np.ascontiguousarray(self._frame[self._box])


def _source(path: Path, most_seconds: float | None) -> Animation | FrameFolder | Stream:
    if path.is_dir():
        return FrameFolder(path)
    if not path.is_file():
        raise BadMedia(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
    if not path.stat().st_size:
        raise BadMedia(f"{path}: the file is empty.")
    return Animation(path) if animation_format(path) in FORMATS else Stream(path, most_seconds)


@dataclass(frozen=True)
class Reel:
    """A reel is a clip whose frames are in memory. It is read like a `Video`."""

    pixels: Sequence[np.ndarray]
    fps: float

    @property
    def height(self) -> int:
        return self.pixels[0].shape[0]

    @property
    def width(self) -> int:
        return self.pixels[0].shape[1]

    @property
    def stated_size(self) -> tuple[int, int, int]:
        return len(self), self.width, self.height

    def __len__(self) -> int:
        return len(self.pixels)

    def frames(self, indices: Iterable[int] | None = None) -> Iterator[np.ndarray]:
        return iter(self.pixels) if indices is None else (self.pixels[index] for index in indices)

    def cropped(self, box: Box) -> Reel:
        return Reel([np.ascontiguousarray(frame[box]) for frame in self.pixels], self.fps)


def read_frames(path: Path) -> np.ndarray:
    """Return all of a clip's frames as one array. Use it only for clips that are known to be short."""
    return np.stack(list(Video(path).frames()))
