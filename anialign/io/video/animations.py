"""This module reads the stored frames of an animated GIF, WebP or AVIF with Pillow.

An animated PNG is left to FFmpeg, since Pillow blends its half-transparent frames wrongly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from anialign.io.images import flattened
from anialign.io.video.damage import damaged
from anialign.io.video.limits import refuse_large
from anialign.io.video.timing import as_in_browsers

FORMATS = ("AVIF", "GIF", "WEBP")
WEBP_ANIMATION_FLAG = 2
PILLOW_ERRORS = OSError, ValueError, SyntaxError, EOFError, IndexError, RuntimeError, Image.DecompressionBombError


def animation_format(path: Path) -> str | None:
    """Return the format of an animated picture, whatever its name, or None for any other file. Every GIF is one."""
    with path.open("rb") as file:
        start = file.read(32).ljust(32, b"\0")
        if start.startswith(b"\x89PNG"):
            return "PNG" if _has_animation_chunk(file) else None
    if start[8:16] == b"WEBPVP8X" and start[20] & WEBP_ANIMATION_FLAG:
        return "WEBP"
    return "GIF" if start.startswith(b"GIF8") else "AVIF" if start[4:12] == b"ftypavis" else None


def _has_animation_chunk(png: BinaryIO) -> bool:
    png.seek(8)
    while (chunk := png.read(8))[4:] not in (b"", b"IDAT", b"acTL"):
        png.seek(int.from_bytes(chunk[:4]) + 4, 1)
    return chunk[4:] == b"acTL"


class Animation:
    """This gives an animated picture's stored frames, with their durations."""

    stated_fps = None

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._refusing():
            self._image = Image.open(path, formats=FORMATS)
            refuse_large(path, *self._image.size)
            stated = np.array([self._duration(place) for place in range(getattr(self._image, "n_frames", 1))])
        self.durations = as_in_browsers(stated / 1000)

    def frame(self, place: int) -> np.ndarray:
        with self._refusing():
            self._image.seek(place)
            return flattened(ImageOps.exif_transpose(self._image))

    def _duration(self, place: int) -> float:
        self._image.seek(place)
        self._image.load()
        return self._image.info.get("duration", 0)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except PILLOW_ERRORS as error:
            raise damaged(self.path) from error
