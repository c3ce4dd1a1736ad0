"""These functions write clips with PyAV, and copy them for programs that read fewer formats, such as browsers."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from anialign.io.cache import cache_folder
from anialign.io.files import atomic_write, digest
from anialign.io.video.frame_folders import clip_digest
from anialign.io.video.reading import READER_DIGEST, Video


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float, crf: int = 12, preset: str = "medium") -> None:
    """Write near-lossless H.264 that browsers play. The same frames give the same bytes on any processor."""
    options = {"crf": str(crf), "preset": preset, "x264-params": "cpu-independent=1:threads=1:colormatrix=smpte170m"}
    with atomic_write(path) as aside, av.open(aside, "w", "mp4", {"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        for number, whole in enumerate(frames):
            # This format has no odd sizes.
            frame = whole[: len(whole) // 2 * 2, : whole.shape[1] // 2 * 2]
            if not number:
                stream.height, stream.width, stream.pix_fmt = *frame.shape[:2], "yuv420p"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(_yuv420(frame), format="yuv420p")))
        container.mux(stream.encode())


def _yuv420(frame: np.ndarray) -> np.ndarray:
    """Return a frame's YUV planes. OpenCV converts in integers, while FFmpeg's rounding differs between processors."""
    planes = cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420)
    # OpenCV takes each 2x2 block's colour from one pixel, which would shift the colours off the lines.
    averaged = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).repeat(2, 0).repeat(2, 1)
    planes[len(frame) :] = cv2.cvtColor(averaged, cv2.COLOR_RGB2YUV_I420)[len(frame) :]
    return planes


def ordinary_clip(clip: Path) -> Path:
    """Return a clip as steady H.264 in MP4: the file itself if it is that, or else a copy in the cache."""
    copy = cache_folder() / "playable" / f"{digest(READER_DIGEST, clip_digest(clip))}.mp4"
    if not copy.exists():
        video = Video(clip)
        if video.is_ordinary:
            return clip
        write_video(copy, video.frames(), video.fps, crf=16, preset="veryfast")
    return copy
