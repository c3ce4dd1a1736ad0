"""Reading clips as a player shows them, and writing them."""

from anialign.video.bars import without_bars
from anialign.video.frame_folders import clip_digest, clip_files
from anialign.video.reading import READER_DIGEST, WHOLE, Box, Reel, Video, is_clip_file, read_frames
from anialign.video.transcoding import ordinary_clip
from anialign.video.writing import write_video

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
