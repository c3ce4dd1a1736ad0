"""Clips and images reach the page under names that say nothing of their files, so that a study stays blind."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from fastapi import HTTPException, Response

from anialign.errors import BadMedia
from anialign.io.files import digest
from anialign.io.images import read_image
from anialign.io.video import Video, ordinary_clip

Convert = Callable[[Path], bytes]


class Media:
    """This serves the files that it has given an address to, and no others."""

    def __init__(self, secret: str) -> None:
        self.secret, self.files = secret, dict[str, tuple[Convert, Path]]()

    def name(self, clip: Path, context: str) -> str:
        """Return a clip's name. It differs with the context, so that a clip is not known again in another item."""
        return digest(self.secret, context, str(clip))

    def clip(self, clip: Path, context: str) -> dict[str, Any]:
        """Return what the player needs to show a clip. Raise BadMedia for one that cannot be read."""
        video = Video(clip)
        return {
            "name": self.name(clip, context),
            "url": self._address(playable, clip, context),
            "poster": self._address(poster, clip, context),
            "fps": video.fps,
            "frames": len(video),
        }

    def image(self, image: Path, context: str) -> str:
        return self._address(viewable, image, context)

    def file(self, name: str) -> Response:
        """Return a clip or an image. The headers have no date or tag, which would tell an old clip from a new one."""
        if name not in self.files:
            raise HTTPException(404)
        convert, path = self.files[name]
        try:
            return Response(convert(path), media_type="video/mp4" if convert is playable else "image/jpeg")
        except BadMedia as error:
            raise HTTPException(415) from error

    def _address(self, convert: Convert, path: Path, context: str) -> str:
        self.files[name := digest(self.name(path, context), convert.__name__)] = convert, path
        return f"media/{name}"


def playable(clip: Path) -> bytes:
    return ordinary_clip(clip).read_bytes()


def poster(clip: Path) -> bytes:
    return _jpeg(next(Video(clip).frames([0])))


def viewable(image: Path) -> bytes:
    return _jpeg(read_image(image))


def _jpeg(picture: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
