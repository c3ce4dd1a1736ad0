"""Copies of clips for programs that read fewer kinds of file than we do, such as browsers."""

from pathlib import Path

from anialign.cache import cache_folder
from anialign.files import digest
from anialign.video.frame_folders import clip_digest
from anialign.video.reading import READER_DIGEST, Video
from anialign.video.writing import write_video


def ordinary_clip(clip: Path) -> Path:
    """Return a clip as steady H.264 in MP4: the file itself if it is that, or else a copy in the cache."""
    copy = cache_folder() / "playable" / f"{digest(READER_DIGEST, clip_digest(clip))}.mp4"
    if not copy.exists():
        video = Video(clip)
        if video.is_ordinary:
            return clip
        write_video(copy, video.frames(), video.fps, crf=16, preset="veryfast")
    return copy
