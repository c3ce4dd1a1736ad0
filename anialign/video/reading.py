"""Reading clips with decord."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import av
import numpy as np

from anialign.errors import BadMedia
from anialign.images import read_image
from anialign.video.frame_folders import frame_rate, numbered_frames

SUFFIXES = (".avi", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".webm")
CONTAINERS = "mov,matroska,avi,gif,apng,mpegts,mpeg,flv,asf,ogg,mxf,ivf,png_pipe,jpeg_pipe,webp_pipe,mp3,wav,aac"
MOST_SECONDS, MOST_PIXELS = 3600, 8192 * 4608
PATIENCE_SECONDS = 30


def _import_decord() -> Any:
    """On import, decord loads every library of the `nvidia` package for the whole process.

    One of them, NVBLAS, then takes over torch's matrix products and crashes. So it must not find that package.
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
DECODER_ERRORS = decord.DECORDError, decord.DECORDLimitReachedError


class Video:
    """A clip that is decoded one frame at a time, so that memory does not grow with its length."""

    def __init__(self, path: Path, most_seconds: float | None = MOST_SECONDS) -> None:
        self.path = path
        if path.is_dir():
            self._files = numbered_frames(path)
            self.fps, (self.height, self.width) = frame_rate(path), read_image(self._files[0]).shape[:2]
            return
        if not path.is_file():
            raise BadMedia(f"{path}: {'not a regular file' if path.exists() else 'no such file'}.")
        if not path.stat().st_size:
            raise BadMedia(f"{path}: the file is empty.")
        self._in_time(lambda: _check_container(path, most_seconds))
        try:
            # It reads the whole file, to index it. Without a tolerance, it silently repeats a good frame in place
            # of each damaged one.
            self._reader = self._in_time(
                lambda: decord.VideoReader(str(path), num_threads=1, fault_tol=1e-9), path.stat().st_size / 5e6
            )
        except (RuntimeError, AssertionError, *DECODER_ERRORS) as error:
            raise BadMedia(f"{path}: no video can be read from it; it is cut short, or not a video.") from error
        if len(self) < 2:
            raise BadMedia(f"{path}: it has a single frame, so it is a picture and not a clip.")
        self.fps = float(self._reader.get_avg_fps())
        self.height, self.width = next(self.frames([0])).shape[:2]

    def __len__(self) -> int:
        return len(self._files if self.path.is_dir() else self._reader)

    def frames(self, indices: Iterable[int] | None = None) -> Iterator[np.ndarray]:
        """RGB, uint8 [height, width, 3]."""
        for index in range(len(self)) if indices is None else indices:
            if self.path.is_dir():
                yield read_image(self._files[index])
                continue
            try:
                frame = self._in_time(partial(self._reader.__getitem__, int(index)))
            except (StopIteration, *DECODER_ERRORS) as error:
                raise BadMedia(f"{self.path}: frame {index} cannot be decoded; the file is damaged.") from error
            # At widths such as 48, 96 and 144, decord hands over each row's padding as extra channels.
            height, width = frame.shape[:2]
            yield frame.asnumpy().reshape(height, -1)[:, : 3 * width].reshape(height, width, 3)

    def _in_time(self, work: Callable[[], Any], more_seconds: float = 0) -> Any:
        """A decoder that hangs cannot be interrupted, so its thread is left behind."""
        outcome: Future[Any] = Future()

        def attempt() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        Thread(target=attempt, daemon=True).start()
        try:
            return outcome.result(PATIENCE_SECONDS + more_seconds)
        except TimeoutError:
            raise BadMedia(f"{self.path}: the decoder hangs on it. Encode it again.") from None


def _check_container(path: Path, most_seconds: float | None) -> None:
    """From the header alone."""
    try:
        # FFmpeg also opens playlists, whatever their names, and with them any file or address that they list.
        with av.open(str(path.absolute()), options={"format_whitelist": CONTAINERS}) as container:
            if container.format.name.endswith("_pipe"):
                raise BadMedia(f"{path}: it is a picture and not a clip, whatever its name.")
            if not container.streams.video:
                raise BadMedia(f"{path}: it has no video stream{', only sound' if container.streams.audio else ''}.")
            codec, seconds = container.streams.video[0].codec_context, (container.duration or 0) / av.time_base
            if codec and codec.width * codec.height > MOST_PIXELS:
                raise BadMedia(f"{path}: {codec.width}×{codec.height} is larger than 8K. Scale it down.")
            if most_seconds and seconds > most_seconds:
                raise BadMedia(
                    f"{path}: it lasts over {most_seconds / 60:g} minutes. Cut it with `anialign dataset cut`."
                )
    except av.FFmpegError as error:
        raise BadMedia(f"{path}: no video can be read from it; it is cut short, or not a video.") from error


@dataclass(frozen=True)
class Reel:
    """Frames in memory, read like a Video."""

    pixels: Sequence[np.ndarray]
    fps: float

    @property
    def height(self) -> int:
        return self.pixels[0].shape[0]

    @property
    def width(self) -> int:
        return self.pixels[0].shape[1]

    def __len__(self) -> int:
        return len(self.pixels)

    def frames(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        return (self.pixels[index] for index in indices)


def read_frames(path: Path) -> np.ndarray:
    """A whole clip, for those known to be short."""
    return np.stack(list(Video(path).frames()))
