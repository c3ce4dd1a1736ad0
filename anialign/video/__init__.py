"""Reading clips as a player shows them, and writing them."""

from pathlib import Path

from anialign import images
from anialign.files import digest, file_digest
from anialign.video.frame_folders import clip_digest, clip_files
from anialign.video.reading import SUFFIXES, Reel, Video, read_frames
from anialign.video.writing import write_video

# This is part of every cache key whose value depends on how a clip or a picture is read.
READER_DIGEST = digest(
    [file_digest(path) for path in (*sorted(Path(__file__).parent.glob("*.py")), Path(images.__file__))]
)

__all__ = ["READER_DIGEST", "SUFFIXES", "Reel", "Video", "clip_digest", "clip_files", "read_frames", "write_video"]
