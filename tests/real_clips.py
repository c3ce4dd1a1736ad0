"""Short 16:9 cuts of real clips, whose frames say which they are."""

import cv2
import numpy as np
from made_clips import numbered

from anialign.io.video import Video, write_video

WIDTH, HEIGHT = 320, 180


def cut(source, target, frames=12, fps=12):
    """Write a clip's first frames, each with its number in black and white along the top."""
    pictures = np.stack([cv2.resize(frame, (WIDTH, HEIGHT)) for frame in Video(source).frames(range(frames))])
    pictures[:, :16] = numbered(frames, WIDTH)[:, :16]
    write_video(target, pictures, fps, crf=20, preset="veryfast")
    return target
