"""Media in a form that every browser shows."""

from pathlib import Path

import cv2

from anialign.images import read_image
from anialign.video import ordinary_clip


def playable(clip: Path) -> bytes:
    return ordinary_clip(clip).read_bytes()


def viewable(image: Path) -> bytes:
    return cv2.imencode(".jpg", read_image(image)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
