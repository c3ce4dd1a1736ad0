"""First-frame matching tells which clips and start images show one picture.

A picture stays itself when it is scaled, stretched, recoded, graded, or cropped or padded about its centre. It is
another when any part of it differs, such as a character on the same background. So small descriptors only shortlist the
closest pictures, and each of those is then aligned, graded alike and searched for a part that differs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from anialign.io.cache import Arrays, cached
from anialign.io.files import digest
from anialign.io.fingerprints import code_digest
from anialign.io.images import read_image
from anialign.io.video import READER_DIGEST, Video, clip_digest
from anialign.io.video.bars import picture_box

# In pixels: a thumbnail's longer side, that of the pair that is compared, and the side of a descriptor's grid.
THUMBNAIL, COMPARED, GRID = 160, 96, 16
# Padding varies by no more than this many levels out of 255.
FLAT = 10
# A view is what two framings of one picture share: all of it, the strip down its middle, or the strip across it.
VIEWS = {"whole": None, "tall": 1 / 2, "wide": 2.4}
SHORTLIST, LEAST_CORRELATION = 3, 0.5
# As a share of the side, how far alignment may move a corner.
MOST_SHIFT = 0.06
# In units of a picture's contrast. Generators' first frames of one image differ by about 0.1, hard grades by up to 0.6,
# and another character or pose by over 1. Of two known pictures, one that is farther by AS_ALIKE is not the match.
MOST_DIFFERENCE, AS_ALIKE = 0.55, 0.1
# Blur and sharpening change an edge by up to this share of its step.
EDGE = 0.25
ROWS_AT_ONCE = 512

Thumbnails = Sequence[np.ndarray]
"""These show one picture without its black bars, and then also without its plain margins if it has any."""


def read_thumbnails(path: Path, is_image: bool) -> Thumbnails:
    """Return the thumbnails of a start image, or of a clip's first frame. Each content is decoded only once."""

    def decode() -> Arrays:
        picture = read_image(path) if is_image else next(Video(path).frames([0]))
        return {str(place): small for place, small in enumerate(thumbnails(picture))}

    stored = cached("first-frames", digest(_code_digest(), READER_DIGEST, clip_digest(path)), decode)
    return [stored[name] for name in sorted(stored)]


def thumbnails(picture: np.ndarray) -> Thumbnails:
    inside = _scaled(picture[picture_box([picture])], 4 * THUMBNAIL)
    trimmed = _without_margins(inside)
    return [_scaled(part, THUMBNAIL) for part in ([inside] if trimmed.shape == inside.shape else [inside, trimmed])]


def matches(pictures: Sequence[Thumbnails], known: Sequence[Thumbnails]) -> list[list[int]]:
    """Return for each picture the indices of the known ones that are the same picture, the most alike first."""
    found = []
    for candidates in _shortlists(pictures, known, [len(known)] * len(pictures)):
        differences = sorted((_difference(*pair), index) for index, pair in candidates)
        most = min(differences[0][0] + AS_ALIKE, MOST_DIFFERENCE) if differences else 0
        found.append(list(dict.fromkeys(index for value, index in differences if value <= most)))
    return found


def group(pictures: Sequence[Thumbnails], settled: int = 0) -> list[int]:
    """Return for each picture the index of the first of its group. The first `settled` each start their own."""
    firsts = list(range(settled))
    for candidates in _shortlists(pictures[settled:], pictures, range(settled, len(pictures))):
        same = (firsts[index] for index, pair in candidates if _difference(*pair) <= MOST_DIFFERENCE)
        firsts.append(next(same, len(firsts)))
    return firsts


@cache
def _code_digest() -> str:
    return code_digest([Path(__file__)])


def _scaled(picture: np.ndarray, side: int) -> np.ndarray:
    """Return the picture with its longer side no longer than this."""
    factor = min(side / max(picture.shape[:2]), 1)
    size = [max(round(length * factor), 1) for length in picture.shape[1::-1]]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)


def _without_margins(picture: np.ndarray) -> np.ndarray:
    """Return the picture without as much of its corner's colour as lies on both of two opposite sides."""
    drawn = cv2.absdiff(picture, np.full_like(picture, picture[0, 0])).max(axis=2) > FLAT
    rows, columns = (drawn.mean(axis=axis) > 0.02 for axis in (1, 0))
    top, left = (min(lines.argmax(), lines[::-1].argmax()) for lines in (rows, columns))
    return picture[top : len(rows) - top, left : len(columns) - left]


def _centre(picture: np.ndarray, view: str, aspect: float | None, size: tuple[int, int]) -> np.ndarray:
    """Return a view at this size, as floats. A tall view has the whole height, and a wide one the whole width."""
    height, width = picture.shape[:2]
    if aspect:
        top = max(round((height - width / aspect) / 2), 0) if view == "wide" else 0
        left = max(round((width - height * aspect) / 2), 0) if view == "tall" else 0
        picture = picture[min(top, (height - 1) // 2) :][: max(height - 2 * top, 1)]
        picture = picture[:, min(left, (width - 1) // 2) :][:, : max(width - 2 * left, 1)]
    return cv2.resize(picture, size, interpolation=cv2.INTER_AREA).astype(np.float32)


def _descriptors(pictures: Sequence[Thumbnails]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Return all thumbnails, the index of each one's picture, and their unit vectors [view, thumbnail, value]."""
    smalls = [small for picture in pictures for small in picture]
    vectors = np.empty((len(VIEWS), len(smalls), 3 * GRID**2), np.float32)
    for row, small in enumerate(smalls):
        for place, (view, aspect) in enumerate(VIEWS.items()):
            grid = _centre(small, view, aspect, (GRID, GRID))
            # Detail outlasts a grade or a vignette better than the large areas do.
            detail = grid - cv2.GaussianBlur(grid, (0, 0), 2)
            vectors[place, row] = (detail / (np.linalg.norm(detail, axis=(0, 1)) + 1)).ravel() / np.sqrt(3)
    return smalls, np.repeat(np.arange(len(pictures)), [len(picture) for picture in pictures]), vectors


def _shortlists(
    pictures: Sequence[Thumbnails], others: Sequence[Thumbnails], limits: Sequence[int]
) -> Iterator[list[tuple[int, tuple[np.ndarray, np.ndarray, str]]]]:
    """Yield each picture's closest others below its limit: their indices, with the two thumbnails and the view."""
    other_smalls, other_owners, other_vectors = _descriptors(others)
    for first in range(0, len(pictures), ROWS_AT_ONCE):
        block = pictures[first : first + ROWS_AT_ONCE]
        smalls, owners, vectors = _descriptors(block)
        allowed = other_owners < np.array(limits[first : first + ROWS_AT_ONCE])[owners, None]
        close: list[list[tuple[float, int, int, str]]] = [[] for _ in block]
        for view, ours, theirs in zip(VIEWS, vectors, other_vectors, strict=True) if other_smalls else ():
            correlations = np.where(allowed, ours @ theirs.T, 0)
            count = min(SHORTLIST, len(other_smalls))
            for row, columns in enumerate(np.argpartition(-correlations, count - 1)[:, :count]):
                close[owners[row]] += [(correlations[row, column], row, column, view) for column in columns]
        for candidates in close:
            distinct: dict[tuple[int, int, str], None] = {}
            for correlation, row, column, view in sorted(candidates, reverse=True):
                if correlation >= LEAST_CORRELATION:
                    alike = abs(np.log(_aspect(smalls[row]) / _aspect(other_smalls[column]))) < MOST_SHIFT
                    distinct[row, column, "whole" if alike else view] = None
            yield [
                (int(other_owners[column]), (smalls[row], other_smalls[column], view)) for row, column, view in distinct
            ]


def _aspect(picture: np.ndarray) -> float:
    return picture.shape[1] / picture.shape[0]


def _difference(one: np.ndarray, other: np.ndarray, view: str) -> float:
    """Return how much the most different part of two thumbnails differs, in units of their contrast."""
    # The comparison covers all that the two share, which is more than the strip that shortlisted them.
    aspect = (min if view == "tall" else max)(_aspect(one), _aspect(other))
    side = min(COMPARED, *(max(small.shape[:2]) for small in (one, other)))
    size = max(round(side * min(aspect, 1)), 16), max(round(side / max(aspect, 1)), 16)
    pair = (cv2.GaussianBlur(_centre(small, view, VIEWS[view] and aspect, size), (0, 0), 0.8) for small in (one, other))
    one, other = _aligned(*pair)
    # A grade may lose colours, so these need follow in one direction only. Light and dark must follow in both.
    colour, grey = zip(_unexplained(one, other), _unexplained(other, one), strict=True)
    return max(min(colour), max(grey))


def _aligned(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what the two share once the second lies on the first. Generators crop and stretch by a few pixels."""
    height, width = one.shape[:2]
    greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (one, other)]
    details = [grey - cv2.GaussianBlur(grey, (0, 0), 4) for grey in greys]
    shift = np.zeros(2)
    # OpenCV raises where it finds no alignment, as between unlike or blank pictures.
    with suppress(cv2.error):
        stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3
        _, warp = cv2.findTransformECC(details[0], details[1], np.eye(2, 3, dtype=np.float32), cv2.MOTION_AFFINE, stop)
        corners = np.array([[0, 0, 1], [width, 0, 1], [0, height, 1], [width, height, 1]])
        moved = np.abs(corners @ (warp - np.eye(2, 3)).T).max(axis=0)
        if (moved <= MOST_SHIFT * np.array([width, height])).all():
            other = cv2.warpAffine(other, warp, (width, height), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
            shift = moved
    left, top = np.ceil(shift).astype(int) + 2
    return one[top:-top, left:-left], other[top:-top, left:-left]


def _unexplained(source: np.ndarray, target: np.ndarray) -> tuple[float, float]:
    """Grade the source like the target. Return the greatest local difference that is left, in colour and in grey."""
    height, width = source.shape[:2]
    colours = source.reshape(-1, 3).astype(float) / 255 - 0.5
    grey = colours.mean(axis=1, keepdims=True)
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].reshape(2, -1, 1)
    # A grade mixes the channels and bends their curves. A vignette or a gradient varies smoothly with the place.
    places = np.hstack([x, y, x**2, y**2])
    terms = np.hstack([np.ones_like(grey), colours, colours**2, grey**3, places, places * grey])
    weights = np.linalg.solve(
        terms.T @ terms + 1e-5 * len(terms) * np.eye(terms.shape[1]), terms.T @ target.reshape(-1, 3)
    )
    graded = (terms @ weights).clip(0, 255).reshape(target.shape).astype(np.float32)
    greys = (cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (graded, target))
    return _worst_patch(graded, target), _worst_patch(*greys)


def _worst_patch(one: np.ndarray, other: np.ndarray) -> float:
    """Return the greatest difference in a small patch, less what blur or sharpening would make at its edges."""
    near = np.ones((3, 3), np.uint8)
    edges = np.minimum(*(cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, near) for picture in (one, other)))
    excess = cv2.blur(np.maximum(np.abs(one - other) - EDGE * edges, 0), (3, 3))
    return float(excess.max() / (other.std(axis=(0, 1)).mean() + FLAT))
