"""Media in a form that every browser shows."""

from pathlib import Path

import av
import cv2

from anialign.cache import cache_folder, remembered_digest
from anialign.images import read_image
from anialign.video import Video, write_video


def playable(clip: Path) -> bytes:
    with av.open(clip) as container:
        codec = container.streams.video[0].codec_context
        if "mp4" in container.format.name and (codec.name, codec.pix_fmt) == ("h264", "yuv420p"):
            return clip.read_bytes()
    copy = cache_folder() / "playable" / f"{remembered_digest(clip)}.mp4"
    if not copy.exists():
        video = Video(clip)
        write_video(copy, video.frames(), video.fps, crf=16, preset="veryfast")
    return copy.read_bytes()


def viewable(image: Path) -> bytes:
    return cv2.imencode(".jpg", read_image(image)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
