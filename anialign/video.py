"""Reading clips with decord, and writing them with PyAV."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import av
import cv2
import numpy as np

from anialign.errors import BadMedia
from anialign.files import written_whole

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
        return len(self._reader)

    def frames(self, indices: Iterable[int] | None = None) -> Iterator[np.ndarray]:
        """RGB, uint8 [height, width, 3]."""
        for index in range(len(self)) if indices is None else indices:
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


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float, crf: int = 12, preset: str = "medium") -> None:
    """H.264 that browsers play, close to lossless. The same frames give the same bytes on any processor."""
    options = {"crf": str(crf), "preset": preset, "x264-params": "cpu-independent=1:threads=1:colormatrix=smpte170m"}
    with written_whole(path) as aside, av.open(aside, "w", "mp4", {"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        for number, whole in enumerate(frames):
            # This format has no odd sizes.
            frame = whole[: len(whole) // 2 * 2, : whole.shape[1] // 2 * 2]
            if not number:
                stream.height, stream.width, stream.pix_fmt = *frame.shape[:2], "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(_yuv420(frame), format="yuv420p")))
        container.mux(stream.encode())


def _yuv420(frame: np.ndarray) -> np.ndarray:
    """OpenCV converts in integers; FFmpeg's own conversion rounds differently from one processor to the next."""
    planes = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420)
    # OpenCV takes each 2x2 block's colour from one pixel, which would shift the colours off the lines.
    averaged = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).repeat(2, 0).repeat(2, 1)
    planes[len(frame) :] = cv2.cvtColor(averaged, cv2.COLOR_RGB2YUV_I420)[len(frame) :]
    return planes
