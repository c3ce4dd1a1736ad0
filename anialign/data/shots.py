"""This module cuts footage into shots, and says which of them are no use as a start."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from scenedetect import AdaptiveDetector, FrameTimecode

from anialign.io.images import IMAGE_SUFFIXES, read_image
from anialign.io.video import Box, Video, is_clip_file
from anialign.io.video.bars import picture_box, sampled_frames

SHORTEST_SECONDS = 0.5
LONGEST_HOLD = 6
# In levels out of 255.
BLACK, MOVED = 20, 12


@dataclass(frozen=True)
class Shot:
    file: Path
    frames: range
    fps: float
    fault: str | None
    box: Box
    """The box holds the picture inside the black bars."""

    @property
    def is_picture(self) -> bool:
        return not self.fps

    @property
    def start_seconds(self) -> float:
        return 0 if self.is_picture else self.frames[0] / self.fps


def cut(file: Path) -> list[Shot]:
    """Return the shots of a film or of a folder of frames. A still picture is one shot, with no frame rate."""
    if file.suffix.lower() in IMAGE_SUFFIXES and not (file.is_dir() or is_clip_file(file)):
        picture = read_image(file)
        return [Shot(file, range(1), 0, "black" if picture.max() < BLACK else None, picture_box([picture]))]
    video = Video(file, most_seconds=None)
    box = picture_box(sampled_frames(video))
    video = video.cropped(box)
    detector = AdaptiveDetector(min_scene_len=max(round(SHORTEST_SECONDS * video.fps), 2))
    size = 256, max(round(256 * video.height / video.width), 1)
    cuts, brightness, change, before = [0], [], [], None
    for number, frame in enumerate(video.frames()):
        small = cv2.resize(frame, size, interpolation=cv2.INTER_AREA)
        coarse = cv2.resize(small, (64, 36), interpolation=cv2.INTER_AREA)
        brightness.append(np.quantile(coarse.max(axis=2), 0.99))
        # Against the last frame that differed, so that a slow movement adds up.
        change.append(before is None or (cv2.absdiff(coarse, before).max(axis=2) > MOVED).sum() > 2)
        before = coarse if change[-1] else before
        # Beside held frames, every new drawing of a shot on threes would stand out as a cut does.
        if change[-1] or not any(change[-LONGEST_HOLD:]):
            found = detector.process_frame(FrameTimecode(number, video.fps), cv2.cvtColor(small, cv2.COLOR_RGB2BGR))
            cuts += [timecode.frame_num for timecode in found]

    def shot(first: int, end: int) -> Shot:
        # A fade from black would give a black start frame.
        start = next((number for number in range(first, end) if brightness[number] > BLACK), end)
        fault = None
        if end - start < (end - first) / 2:
            fault = "black"
        elif end - start < max(SHORTEST_SECONDS * video.fps, 2):
            fault = "too short"
        elif not any(change[start + 1 : end]):
            fault = "still"
        return Shot(file, range(first if fault else start, end), video.fps, fault, box)

    return [shot(*bounds) for bounds in pairwise([*cuts, len(video)])]
