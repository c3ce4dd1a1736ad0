"""Small copies of clips and pictures, to go inside a page."""

import base64
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from anialign.video import Video, clip_files, write_video

LONGEST_SIDE, MOST_FRAMES = 384, 240
# Below this, a copy would lose more than it saves.
SMALL_ENOUGH_BYTES = 40_000


def picture_uri(picture: np.ndarray) -> str:
    return _uri("image/jpeg", cv2.imencode(".jpg", picture[..., ::-1])[1].tobytes())


def picture_preview(picture: np.ndarray) -> str:
    return picture_uri(_smaller(picture))


def clip_preview(path: Path) -> dict[str, Any]:
    video = Video(path)
    count = min(len(video), MOST_FRAMES)
    frames = np.stack([_smaller(frame) for frame in video.frames(range(count))])
    is_small = sum(file.stat().st_size for file in clip_files(path)) <= SMALL_ENOUGH_BYTES
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "clip.mp4")
        write_video(copy, frames, video.fps, crf=12 if is_small else 27, preset="veryfast")
        return {"uri": _uri("video/mp4", copy.read_bytes()), "fps": video.fps, "frames": count}


def _smaller(picture: np.ndarray) -> np.ndarray:
    scale = min(LONGEST_SIDE / max(picture.shape), 1)
    size = [max(round(side * scale / 2), 1) * 2 for side in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
