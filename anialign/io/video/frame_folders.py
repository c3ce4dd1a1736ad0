"""This module reads a folder of numbered pictures as one clip."""

import re
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np

from anialign.errors import BadMedia
from anialign.io.cache import remembered_digest
from anialign.io.files import digest
from anialign.io.images import IMAGE_SUFFIXES, read_image
from anialign.io.video.animations import animation_format

RATE_FILE = "fps.txt"
# This is the rate of Wan 2.1 and of Wan2.2 A14B.
DEFAULT_FPS = 16
LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)")


class FrameFolder:
    """This gives a folder's stored frames, with their durations."""

    def __init__(self, folder: Path) -> None:
        self._files, self.stated_fps = numbered_frames(folder), frame_rate(folder)
        self.durations = np.full(len(self._files), 1 / self.stated_fps)
        self._shape = read_image(self._files[0]).shape

    def frame(self, place: int) -> np.ndarray:
        path = self._files[place]
        if animation_format(path):
            raise BadMedia(f"{path}: it is a clip itself, so {path.parent} is no folder of frames. Name the clip.")
        frame = read_image(path)
        if frame.shape != self._shape:
            raise BadMedia(
                f"{path}: it is {frame.shape[1]}×{frame.shape[0]}, but {self._files[0].name} is "
                f"{self._shape[1]}×{self._shape[0]}. A clip's frames must have one size."
            )
        return frame


def clip_files(path: Path) -> list[Path]:
    """Return the files of a clip: a folder's frames in playing order and its `fps.txt`, or the file itself."""
    return [*numbered_frames(path), *path.glob(RATE_FILE)] if path.is_dir() else [path]


def clip_digest(path: Path) -> str:
    """Return the digest of a clip's or a picture's content, whether it is a file or a folder of frames."""
    try:
        return digest(list(map(remembered_digest, clip_files(path)))) if path.is_dir() else remembered_digest(path)
    except OSError as error:
        # A fault of the cache is not the clip's.
        if not Path(error.filename or "").is_relative_to(path):
            raise
        raise BadMedia(f"{error.filename}: {(error.strerror or 'unreadable').lower()}.") from error


def numbered_runs(folder: Path) -> list[list[tuple[int, Path]]]:
    """Return each set of two or more pictures whose names differ only in their last number, sorted by that number."""
    runs = defaultdict(list)
    for path in folder.glob("[!.]*"):
        if path.suffix.lower() in IMAGE_SUFFIXES and (parts := LAST_NUMBER.fullmatch(path.stem)):
            runs[parts[1], parts[3], path.suffix.lower()].append((int(parts[2]), path))
    return [sorted(run) for _, run in sorted(runs.items()) if len(run) > 1]


def numbered_frames(folder: Path) -> list[Path]:
    """Return a folder's frames in playing order."""
    runs = numbered_runs(folder)
    if not runs:
        raise BadMedia(f"{folder}: it is a folder with no numbered frames, such as 0001.png and 0002.png. Name a clip.")
    if len(runs) > 1:
        raise BadMedia(
            f"{folder}: {runs[0][0][1].name} and {runs[1][0][1].name} start two runs of frames. "
            "Give each run a folder of its own."
        )
    for (number, path), (next_number, next_path) in pairwise(runs[0]):
        # A gap may be a held drawing, a lost frame or a way of numbering, and each would play differently.
        if next_number != number + 1:
            raise BadMedia(
                f"{folder}: {path.name} is followed by {next_path.name}, and not by frame {number + 1}. "
                "Put the missing frames back, or number the frames one by one."
            )
    return [path for _, path in runs[0]]


def frame_rate(folder: Path) -> float:
    """Return the rate that the folder's `fps.txt` states, or the default."""
    file = folder / RATE_FILE
    if not file.exists():
        return DEFAULT_FPS
    try:
        fps = float(Fraction(file.read_text("utf-8-sig")))
    except ValueError, ZeroDivisionError:
        fps = 0
    if not 0 < fps <= 1000:
        raise BadMedia(f"{file}: it holds no frame rate. Write only a number in it, such as 24 or 24000/1001.")
    return fps
