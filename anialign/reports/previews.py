"""A page holds small copies of its clips and pictures up to a size, and links to the files of the rest."""

import base64
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from anialign.io.cache import Arrays, cached
from anialign.io.files import digest
from anialign.io.fingerprints import code_digest
from anialign.io.images import read_image
from anialign.io.video import READER_DIGEST, Video, clip_digest, ordinary_clip, write_video
from anialign.models.parallel import thread_map

CODE = code_digest([Path(__file__)])
LONGEST_SIDE, POSTER_SIDE, THUMBNAIL_SIDE = 832, 320, 96
# A clip of more frames than this is copied smaller, so that it is whole and takes about the same room.
FULL_SIZE_FRAMES = 240
# Below this, a copy would lose more than it saves.
SMALL_ENOUGH_BYTES = 300_000
# With its thumbnails, a page of 500 prompts then still fits in an email.
ROOM_BYTES = 12_000_000
BROWSER_PICTURES = (".png", ".jpg", ".jpeg", ".webp")


@dataclass(frozen=True)
class Preview:
    source: str
    """A data URI, or the address of the file from the page."""
    poster: str
    """A data URI of a clip's first frame, or of a picture's thumbnail."""
    width: int
    height: int
    fps: float = 0
    frames: int = 0

    @property
    def is_inside(self) -> bool:
        return self.source.startswith("data:")


@dataclass
class Previews:
    """Makes one page's previews. Ask for the most telling first, since they are the ones that go inside it."""

    folder: Path | None = None
    """Where the page will lie. With None the files may not outlast it, so all go inside."""
    room: int = ROOM_BYTES

    def of(self, clips: Sequence[Path], pictures: Sequence[Path] = ()) -> dict[Path, Preview]:
        """Return the previews of files that are seen together. They are all inside the page, or all linked."""
        folder = self.folder if self.room <= 0 else None
        found = dict(zip(clips, thread_map(lambda clip: _clip(clip, folder), clips, "previews"), strict=True))
        found |= {picture: _picture(picture, folder) for picture in pictures}
        self.room -= sum(len(preview.source) + len(preview.poster) for preview in found.values())
        return found


def picture_uri(picture: np.ndarray, side: float = LONGEST_SIDE) -> str:
    return _uri("image/jpeg", _jpeg(picture, side).tobytes())


def _jpeg(picture: np.ndarray, side: float) -> np.ndarray:
    return cv2.imencode(".jpg", _shrunk(picture, side)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 80])[1]


def _shrunk(picture: np.ndarray, side: float) -> np.ndarray:
    """Return a picture with even sides, neither of them longer than `side`."""
    scale = min(side / max(picture.shape), 1)
    size = [max(round(length * scale / 2), 1) * 2 for length in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _clip(path: Path, folder: Path | None) -> Preview:
    key = digest(CODE, READER_DIGEST, clip_digest(path))
    facts = cached("previews", digest(key, "facts"), lambda: _facts(Video(path)))
    if folder:
        source = _link(path if facts["is_ordinary"] else ordinary_clip(path), folder)
    elif facts["is_ordinary"] and path.stat().st_size <= SMALL_ENOUGH_BYTES:
        source = _uri("video/mp4", path.read_bytes())
    else:
        source = _uri("video/mp4", cached("previews", key, lambda: _small_copy(Video(path)))["mp4"].tobytes())
    width, height, frames = facts["size"].tolist()
    poster = _uri("image/jpeg", facts["thumbnail" if folder else "poster"].tobytes())
    return Preview(source, poster, width, height, float(facts["fps"]), frames)


def _facts(video: Video) -> Arrays:
    first = next(video.frames([0]))
    return {
        "size": np.array([video.width, video.height, len(video)]),
        "fps": np.array(video.fps),
        "is_ordinary": np.array(video.is_ordinary),
        "poster": _jpeg(first, POSTER_SIDE),
        "thumbnail": _jpeg(first, THUMBNAIL_SIDE),
    }


def _small_copy(video: Video) -> Arrays:
    side = LONGEST_SIDE * min(FULL_SIZE_FRAMES / len(video), 1) ** 0.5
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "clip.mp4")
        write_video(copy, (_shrunk(frame, side) for frame in video.frames()), video.fps, crf=26, preset="veryfast")
        return {"mp4": np.fromfile(copy, np.uint8)}


def _picture(path: Path, folder: Path | None) -> Preview:
    picture = read_image(path)
    source = _link(path, folder) if folder and path.suffix.lower() in BROWSER_PICTURES else picture_uri(picture)
    return Preview(source, picture_uri(picture, THUMBNAIL_SIDE), picture.shape[1], picture.shape[0])


def _link(path: Path, folder: Path) -> str:
    # A browser follows `..` by the letter, without resolving links.
    return quote(os.fsencode(os.path.relpath(path.resolve(), folder.resolve())))


def _uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
