"""This module finds the black bars of a letterbox or a pillarbox, which are no part of the picture."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from anialign.io.images import as_pixels
from anialign.io.video.reading import WHOLE, Box, Reel, Video

SAMPLED_FRAMES = 7
# In levels out of 255: the lightest bar, a codec's noise in one, and the least step from a bar to its picture.
BLACK, NOISE, STEP = 20, 6, 8
# Of two framings whose differences from the start image are this close, the plainer one is taken.
AS_ALIKE = 0.5
# As shares of the frame's side. A 9:16 picture in a 16:9 frame has bars of 0.34.
THINNEST, THICKEST, THICKEST_ALL_ROUND, MOST_OFF_CENTRE = 0.01, 0.39, 0.22, 0.1


def without_bars(clip: Path | Reel, image: Path | np.ndarray | None = None) -> tuple[Video | Reel, Box]:
    """Open a clip to be measured. Return it without its bars, and the box of its start image that shows the same.

    Bars that both have are how the clip was asked for, as with `generator.fit=pad`, and they stay.
    """
    video = clip if isinstance(clip, Reel) else Video(clip)
    if image is None:
        return video.cropped(picture_box(sampled_frames(video))), WHOLE
    start, picture = next(video.frames([0])), as_pixels(image)
    in_clip, in_image = picture_box(sampled_frames(video)), picture_box([picture])
    choices = [(in_clip, in_image)]
    if in_image != WHOLE and _is_black_around(in_image, [cv2.resize(start, picture.shape[1::-1])]):
        choices.insert(0, (WHOLE, WHOLE))
    # A picture that is black at its rim hides the edge of a bar. The other's shape then tells where that is.
    if (box := _centred(start, picture[in_image])) and _is_black_around(box, sampled_frames(video)):
        choices.append((box, in_image))
    if (box := _centred(picture, start[in_clip])) and _is_black_around(box, [picture]):
        choices.append((in_clip, box))
    if len(choices) > 1:
        differences = np.array([_difference(start[ours], picture[theirs]) for ours, theirs in choices])
        in_clip, in_image = choices[np.argmax(differences <= differences.min() + AS_ALIKE)]
    return video.cropped(in_clip), in_image


def sampled_frames(video: Video | Reel) -> Iterator[np.ndarray]:
    """Yield a few frames from all over a clip, starting with its first."""
    return video.frames(np.unique(np.linspace(0, len(video) - 1, SAMPLED_FRAMES).round().astype(int)))


def picture_box(frames: Iterable[np.ndarray]) -> Box:
    """Return the box inside the bars that all these frames have.

    A bar is black in every frame, has another opposite it, and ends in a straight edge. A dark scene fades into its
    black, and a cel on black has an outline, so neither has that edge.
    """
    greys = []
    for frame in frames:
        rims = (frame[0], frame[-1]), (frame[:, 0], frame[:, -1])
        # Most clips are settled here, by their first frame.
        if not any(all(np.median(rim) <= BLACK for rim in pair) for pair in rims):
            return WHOLE
        greys.append(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
    height, width = greys[0].shape
    turned = [grey.T for grey in greys]
    # Bars all round shorten each other's edges.
    (top, bottom), (left, right) = _bars(greys, 0.4), _bars(turned, 0.4)
    if not (top and left):
        (top, bottom), (left, right) = _bars(greys, 0.6), _bars(turned, 0.6)
    elif max((top + bottom) / height, (left + right) / width) > 2 * THICKEST_ALL_ROUND:
        return WHOLE
    return np.s_[top : height - bottom, left : width - right] if top or left else WHOLE


def _centred(frame: np.ndarray, other: np.ndarray) -> Box | None:
    """Return the largest box in the middle of a frame that has another's shape, or None if the frame has that shape."""
    shape, wanted = np.array(frame.shape[:2]), np.array(other.shape[:2])
    top, left = np.rint((shape - wanted * (shape / wanted).min()) / 2).astype(int).tolist()
    return (
        np.s_[top : frame.shape[0] - top, left : frame.shape[1] - left]
        if ((top, left) >= THINNEST * shape).any()
        else None
    )


def _is_black_around(box: Box, frames: Iterable[np.ndarray]) -> bool:
    def is_black(frame: np.ndarray) -> bool:
        lit = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) > BLACK + NOISE
        return lit.sum() - lit[box].sum() <= 0.1 * (lit.size - lit[box].size)

    return all(map(is_black, frames))


def _difference(first: np.ndarray, second: np.ndarray) -> float:
    """Return how far apart two pictures' thumbnails are, in levels."""
    return float(
        cv2.absdiff(*(cv2.resize(one, (48, 48), interpolation=cv2.INTER_AREA) for one in (first, second))).mean()
    )


def _bars(greys: Sequence[np.ndarray], least_edge: float) -> tuple[int, int]:
    """Return the rows of the bars at the top and at the bottom, or no rows for either."""
    ends = greys, [grey[::-1] for grey in greys]
    top, bottom = (_rows_to_edge(end, least_edge) for end in ends)
    # The picture may be black beside one bar, or a subtitle may stand in it. The other bar then tells its size.
    rows = top or bottom, bottom or top
    if not min(rows) or abs(rows[0] - rows[1]) > MOST_OFF_CENTRE * len(greys[0]):
        return 0, 0
    lit = (_lit(grey[:count]).mean() for end, count in zip(ends, rows, strict=True) for grey in end)
    return rows if max(lit) < 0.15 else (0, 0)


def _rows_to_edge(greys: Sequence[np.ndarray], least_edge: float) -> int:
    """Return the number of black rows at the top, if in some frame an edge ends them along this share of the width."""
    height = len(greys[0])
    black = np.logical_and.reduce([_lit(grey[: round(THICKEST * height) + 1]).mean(axis=1) < 0.1 for grey in greys])
    rows = int(black.argmin())
    if rows < max(THINNEST * height, 2):
        return 0
    # Scaling and compression smear the edge over a row or two. A slope goes on rising after those.
    smear = max(height // 240, 1)
    for grey in greys:
        near, far = (grey[rows + inside].astype(int) - grey[rows - 2] for inside in (smear, 4 * smear))
        if ((near > STEP) & (near > 0.6 * far)).mean() > least_edge:
            return rows
    return 0


def _lit(grey: np.ndarray) -> np.ndarray:
    """Return which pixels are lighter than a bar at the top would be."""
    return grey > min(np.median(grey[0]), BLACK) + NOISE
