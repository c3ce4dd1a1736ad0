"""This module reads a video file's stored frames in any order, with decord where it is exact and PyAV elsewhere."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from anialign.errors import BadMedia
from anialign.io.video.damage import damaged
from anialign.io.video.decoding import Decoder, Display
from anialign.io.video.index import Index, index_of
from anialign.io.video.limits import in_time

# decord decodes up to about 180 frames ahead of its reader, so it gets only clips that fit in this many bytes whole.
MOST_DECORD_BYTES = 2**27


def _import_decord() -> Any:
    """Import decord while hiding the `nvidia` package, all of whose libraries it would load for the whole process.

    One of them, NVBLAS, then takes over torch's matrix products and crashes.
    """
    nvidia = sys.modules.get("nvidia")
    sys.modules["nvidia"] = None  # type: ignore[assignment]
    try:
        import decord
    finally:
        del sys.modules["nvidia"]
        if nvidia:
            sys.modules["nvidia"] = nvidia
    decord.logging.set_level(decord.logging.QUIET)
    return decord


decord = _import_decord()
DECODER_ERRORS = av.FFmpegError, StopIteration, RuntimeError, decord.DECORDError, decord.DECORDLimitReachedError


class Stream:
    """A stream gives a video file's stored frames, with their durations."""

    def __init__(self, path: Path, most_seconds: float | None) -> None:
        try:
            index = index_of(path, most_seconds)
        except av.FFmpegError as error:
            raise BadMedia(f"{path}: no video can be read from it; it is cut short, or not a video.") from error
        contents = index.contents
        self.path, self.durations, self.stated_fps = path, index.durations, contents.fps
        if not len(index.packets):
            raise damaged(path)
        self._cursor = _Cursor(path, index)
        first = self._guarded(self._cursor.frame, 0)
        self._display = Display(first, contents.pixel_aspect)
        frame_to_a_packet = len(index.packets) == len(contents.packets) and not index.is_interlaced
        self.is_ordinary = contents.is_ordinary and self._display.is_plain and frame_to_a_packet
        fits = len(index.packets) * first.width * first.height * 3 <= MOST_DECORD_BYTES
        self._decord = _DecordCursor(path) if self.is_ordinary and fits else None

    def frame(self, place: int) -> np.ndarray:
        if self._decord:
            return self._guarded(self._decord.frame, place)
        return self._guarded(lambda place: self._display(self._cursor.frame(place)), place)

    def _guarded[Frame](self, read: Callable[[int], Frame], place: int) -> Frame:
        try:
            # All the frames before this one may have to be decoded.
            return in_time(self.path, partial(read, place), place / 10)
        except DECODER_ERRORS as error:
            raise BadMedia(f"{self.path}: frame {place} cannot be decoded; the file is damaged.") from error


class _Cursor:
    """This cursor reads forward with PyAV, skipping to key frames, and starts again to go back."""

    def __init__(self, path: Path, index: Index) -> None:
        self._path, self._index = path, index
        self._keys = np.flatnonzero(index.contents.packets["key"][index.packets])
        self._restart()

    def frame(self, place: int) -> av.VideoFrame:
        if place < self._place:
            self._restart()
        # The first frame is always decoded, since its packet may hold a palette or settings that the others need.
        self._advance(0)
        # Deinterlacing a frame takes the one before it.
        key = self._keys[self._keys <= place - self._index.is_interlaced].max(initial=0)
        if key > self._place and self._index.packets[key] > self._decoder.next_packet:
            self._start_at(int(key), int(self._index.packets[key]))
        try:
            return self._advance(place)
        except DECODER_ERRORS:
            if not self._started_at:
                raise
            # Some streams mark key frames that do not stand alone.
            self._keys = self._keys[:0]
            self._restart()
            return self._advance(place)

    def _restart(self) -> None:
        self._decoder = Decoder(self._path)
        self._start_at(0, self._index.contents.first_key)

    def _start_at(self, place: int, packet: int) -> None:
        needed = np.zeros(len(self._index.contents.packets), bool)
        needed[self._index.packets[place:]] = True
        self._frames = self._decoder.frames(packet, needed, self._index.is_interlaced)
        self._started_at, self._place = place, place - 1

    def _advance(self, place: int) -> av.VideoFrame:
        while self._place < place:
            packet = self._index.packets[self._place + 1]
            self._frame = next(frame for frame in self._frames if frame.pts == packet and not frame.is_corrupt)
            self._place += 1
        return self._frame


class _DecordCursor:
    """This cursor reads forward with decord, and starts again to go back.

    decord's seeking is not exact in open groups of pictures.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._place = path, sys.maxsize

    def frame(self, place: int) -> np.ndarray:
        if place <= self._place:
            # Without a tolerance, it silently repeats a good frame in place of each damaged one.
            self._reader, self._place = decord.VideoReader(str(self._path), num_threads=1, fault_tol=1e-9), -1
        while self._place < place:
            frame, self._place = self._reader.next(), self._place + 1
        # At widths such as 48, 96 and 144, decord hands over each row's padding as extra channels.
        height, width = frame.shape[:2]
        return frame.asnumpy().reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)
