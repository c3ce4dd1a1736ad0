"""Writing clips with PyAV."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from anialign.files import written_whole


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
