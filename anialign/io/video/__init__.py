"""This package reads clips as a player shows them, and writes them."""

from anialign.io.video.bars import without_bars
from anialign.io.video.frame_folders import clip_digest, clip_files
from anialign.io.video.reading import READER_DIGEST, WHOLE, Box, Reel, Video, is_clip_file, read_frames
from anialign.io.video.writing import ordinary_clip, write_video

__all__ = [
    "READER_DIGEST",
    "WHOLE",
    "Box",
    "Reel",
    "Video",
    "clip_digest",
    "clip_files",
    "is_clip_file",
    "ordinary_clip",
    "read_frames",
    "without_bars",
    "write_video",
]
