"""This module splits a clip's movement by its causes.

What changes between two drawings is put down to the first cause that explains it: the camera, a rigid slide, a
smooth warp, or a dissolve. What is left had to be drawn anew.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields

import cv2
import numpy as np

from anialign.io.cache import Arrays
from anialign.models.rewards.anime.features.cuts import cut_times
from anialign.models.rewards.anime.features.footage import (
    Footage,
    Stretch,
    beyond,
    flow_between,
    grey,
    length,
    pixel_grid,
    pulled_back,
)

# Seconds between the drawings compared. Longer than a drawing on threes, so timing on ones or twos is the same.
INTERVAL = 0.25
ECC_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 1e-4)
NEIGHBOURHOOD = np.ones((3, 3), np.uint8)
# The least band-passed contrast, in levels out of 255, along which flow can be measured.
LINE = 1.5


@dataclass(frozen=True)
class Movement:
    """This is what happens in one interval. Areas are shares of the frame, and distances are in frame sides."""

    change: float = 0
    """The area that changes for any cause but the camera."""
    slid: float = 0
    """The part of it that one rigid slide explains."""
    redrawn: float = 0
    """The part of it that nothing explains."""
    warp: float = 0
    """The share of lines that move against the camera with nothing redrawn near them, the frame's rim counting most."""
    strain: float = 0
    """How much those lines are stretched and sheared, on a log scale. Rigid parts and layers have none."""
    right: float = 0
    down: float = 0
    """`right` and this are the subject's mean flow."""
    camera: tuple[float, ...] = (0,) * 8
    """How far the camera moves the frame's four corners."""


def trace_movement(footage: Footage) -> Arrays:
    """Return each field of `Movement`, and the time, for every interval; and the times of any cuts."""
    rows = [
        {"time": time, **asdict(_movement(greys) if len(greys) > 1 else Movement())}
        for stretch in footage.stretches
        for time, greys in _intervals(stretch)
    ]
    names = ["time", *(field.name for field in fields(Movement))]
    traces = {f"interval_{name}": np.array([row[name] for row in rows], np.float32) for name in names}
    return traces | {"cut_time": np.array([time for stretch in footage.stretches for time in cut_times(stretch)])}


def _intervals(stretch: Stretch) -> Iterator[tuple[float, list[np.ndarray]]]:
    """Yield each interval's time, and its drawings in grey as far as the one least like the first.

    Ending on the last would miss a blink, and a mouth or a wing that is back where it began.
    """
    first, duration = stretch.starts[0], stretch.end - stretch.starts[0]
    times = first + np.arange(max(int(duration / INTERVAL - 1e-3), 1) + 1) * min(INTERVAL, 0.99 * duration)
    shown = [bisect_right(stretch.starts, time + 1e-3) - 1 for time in times]
    for time, start, end in zip(times, shown, shown[1:], strict=False):
        greys = [grey(drawing) for drawing in stretch.drawings[start : end + 1]]
        distances = [cv2.norm(greys[0], other) for other in greys]
        # Near ties go to the later drawing, so that a steady camera keeps a steady pace.
        yield time, greys[: np.flatnonzero(distances >= 0.8 * np.max(distances))[-1] + 1]


def _movement(greys: list[np.ndarray]) -> Movement:
    first, second = greys[0], greys[-1]
    side, start = np.sqrt(first.size), _structure(first)
    flow = flow_between(first, second, fine=True)
    camera = _camera(flow, start, _structure(second))
    # Band-passed after they are moved, since stretching a picture changes its band.
    held, warped = (_structure(pulled_back(second, field)) for field in (camera, flow))
    visible, grain = _visible(camera), min(float(np.median(np.abs(start - warped))), 2)
    changed = _misfit(start, held, grain) * visible
    slid = changed * _sliding(start, held, changed, grain)
    left_over = cv2.dilate(changed - slid, NEIGHBOURHOOD) * (1 - cv2.dilate(slid, NEIGHBOURHOOD))
    # Flow tears along a cut-out's edge too, where nothing is new.
    beside_slide = cv2.dilate(slid, NEIGHBOURHOOD, iterations=3)
    redrawn = np.minimum(_unwarped(start, warped, flow, changed * (1 - beside_slide), grain) * visible, left_over)
    subject = flow - camera
    # Around acting, the flow bends whether or not the picture does.
    calm = visible * np.clip(1 - 40 * cv2.GaussianBlur(redrawn, (0, 0), side / 20), 0, 1)
    warp, strain = _warping(start, held, warped, subject, calm, grain)
    if len(greys) > 2:
        redrawn *= 1 - _fading(start, _structure(greys[len(greys) // 2]), _structure(second))
    near_change = cv2.dilate(changed, NEIGHBOURHOOD, iterations=2)
    right, down = ((subject[..., axis] * near_change).mean() / side for axis in (0, 1))
    corners = tuple(camera[[0, 0, -1, -1], [0, -1, 0, -1]].ravel() / side)
    return Movement(changed.mean(), slid.mean(), redrawn.mean(), warp, strain, right, down, corners)


def _visible(camera: np.ndarray) -> np.ndarray:
    """Return a mask of what can be compared: not what the camera brings into view, nor the frame's very edge."""
    (height, width), margin = camera.shape[:2], 4
    grid = pixel_grid(camera.shape)
    before, after = (
        cv2.inRange(places, (margin, margin), (width - margin - 1, height - margin - 1))
        for places in (grid, grid + camera)
    )
    return (before & after) > 0


def _unwarped(start: np.ndarray, warped: np.ndarray, flow: np.ndarray, changed: np.ndarray, grain: float) -> np.ndarray:
    """Return, from 0 to 1, where no smooth warp explains the change."""
    # A line that is in both drawings is never matched exactly, and the stronger it is the more it leaves over.
    shared = cv2.blur(np.minimum(np.abs(start), np.abs(warped)), (5, 5))
    # Flow can also hide something new by tearing around it.
    torn = np.clip(length(flow - cv2.GaussianBlur(flow, (0, 0), 2)) / 0.8 - 1, 0, 1)
    return np.maximum(_misfit(start, warped, grain + shared / 6), changed * cv2.dilate(torn, NEIGHBOURHOOD))


def _warping(
    start: np.ndarray, held: np.ndarray, warped: np.ndarray, flow: np.ndarray, calm: np.ndarray, grain: float
) -> tuple[float, float]:
    """Return `Movement.warp` and `Movement.strain`."""
    contrast, unmoved, moved = (cv2.blur(np.abs(image), (5, 5)) for image in (start, start - held, start - warped))
    # Flow is believed on lines that it matches, and only where the camera alone does worse.
    lines = calm * np.clip(contrast / LINE - 0.3, 0, 1) * np.clip(2 - moved / (0.15 * contrast + 0.1 + grain), 0, 1)
    needed = np.clip((unmoved - moved) / (0.5 * unmoved + 0.15), 0, 1)
    smooth = cv2.GaussianBlur(flow, (0, 0), 1.5)
    across, down = (cv2.Sobel(smooth, -1, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    strain = needed * np.sqrt(across[..., 0] ** 2 + down[..., 1] ** 2 + (across[..., 1] + down[..., 0]) ** 2 / 2)
    distance, rim = needed * length(flow), _rim(start.shape)

    def mean(values: np.ndarray, middle: float) -> float:
        weights = lines * np.where(rim, np.float32(1), np.float32(middle))
        # A picture with hardly any lines shows no warp.
        return float((weights * values).sum() / (weights.sum() + 0.01 * weights.size))

    return mean(distance / (distance + 0.16), 0.15), mean(np.log1p(100 * strain), 0.5)


def _rim(shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask of the frame's outer part, where backgrounds are."""
    rim = np.ones(shape, bool)
    rim[shape[0] // 5 : -shape[0] // 5, shape[1] // 5 : -shape[1] // 5] = False
    return rim


def _structure(image: np.ndarray) -> np.ndarray:
    """Return a band-passed image, without the finest detail, which is grain, and the coarsest, which is light."""
    values = image.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), 0.8) - cv2.GaussianBlur(values, (0, 0), 2.5)


def _contrast(structure: np.ndarray) -> np.ndarray:
    return cv2.blur(np.abs(structure), (3, 3))


def _camera(flow: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the camera's flow: none, or the affine map that best explains the frame's rim."""
    rim = _rim(start.shape)
    grid, sampled = pixel_grid(start.shape), np.zeros(start.shape, bool)
    sampled[1::3, 1::3] = np.abs(start[1::3, 1::3]) > LINE
    candidates = [np.zeros_like(flow)]
    for points in (sampled & rim, sampled):
        if points.sum() >= 12:
            matrix, _ = cv2.estimateAffine2D(grid[points], (grid + flow)[points], ransacReprojThreshold=0.5)
            if matrix is not None:
                candidates += [cv2.transform(grid, guess) - grid for guess in (matrix, _refined(matrix, start, end))]
    errors = [np.minimum(np.abs(start - pulled_back(end, camera)), 4)[rim].mean() for camera in candidates]
    return candidates[int(np.argmin(errors))]


def _refined(matrix: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the camera's matrix refined on the pixels.

    Flow is too coarse to cancel a pan exactly, and what is left would pass for movement.
    """
    try:
        return cv2.findTransformECC(start, end, matrix.astype(np.float32), cv2.MOTION_AFFINE, ECC_STOP, None, 1)[1]
    except cv2.error:
        return matrix


def _sliding(start: np.ndarray, end: np.ndarray, changed: np.ndarray, grain: float) -> np.ndarray:
    """Return, from 0 to 1, where one rigid slide explains the change: on the cut-out, or on what it covers or bares."""
    region = cv2.dilate(changed, NEIGHBOURHOOD)
    spectra = [cv2.dft(image * region, flags=cv2.DFT_COMPLEX_OUTPUT) for image in (end, start)]
    correlation = cv2.idft(cv2.mulSpectrums(*spectra, 0, conjB=True), flags=cv2.DFT_REAL_OUTPUT)
    (_, best, _, place), size = cv2.minMaxLoc(correlation), np.array(start.shape[::-1])
    # A cut-out is as plain in one drawing as in the other, and fits far better moved than unmoved.
    perfect = start.size * max(np.square(image * region).sum() for image in (start, end))
    if best <= max(1.5 * correlation[0, 0], 0.08 * perfect):
        return np.zeros_like(changed)
    shift = ((place + size // 2) % size - size // 2).astype(np.float32)
    arrived = pulled_back(end, np.broadcast_to(shift, (*start.shape, 2)))
    misfit = _misfit(start, arrived, grain)
    fitting = (np.minimum(_contrast(start), _contrast(arrived)) > LINE + grain) * (misfit < 0.5) * region
    # Lines that fit by chance are scattered. Those of a cut-out lie together.
    cutout = (cv2.GaussianBlur(fitting, (0, 0), 2) > 0.3).astype(np.float32)
    filled = cv2.morphologyEx(cutout, cv2.MORPH_CLOSE, NEIGHBOURHOOD, iterations=4)
    before, inside = cv2.dilate(filled, NEIGHBOURHOOD, iterations=2), cv2.erode(filled, NEIGHBOURHOOD, iterations=2)
    # A mouth that moves in a sliding face is no part of the slide.
    before -= inside * cv2.dilate(misfit, NEIGHBOURHOOD)
    return np.maximum(before, pulled_back(before, np.broadcast_to(-shift, (*start.shape, 2))) * (1 - inside))


def _fading(start: np.ndarray, middle: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return, from 0 to 1, where the drawing in between is a mere blend of the two."""
    whole, part = end - start, middle - start
    wholes, parts, shared = (cv2.blur(a * b, (9, 9)) + 1e-3 for a, b in ((whole, whole), (part, part), (whole, part)))
    is_midway = np.abs(shared / wholes - 0.5) < 0.35
    return is_midway * np.clip((shared**2 / (wholes * parts) - 0.7) / 0.2, 0, 1)


def _misfit(first: np.ndarray, second: np.ndarray, grain: float | np.ndarray) -> np.ndarray:
    """Return, from 0 to 1 for each pixel, how surely one image has something there that the other lacks."""
    excess = np.maximum(_beyond_leeway(first, second), _beyond_leeway(second, first))
    return np.clip((excess - LINE - 2 * grain) / 3, 0, 1)


def _beyond_leeway(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    # A pixel's leeway forgives inexact flow, and lines that merely boil.
    low, high = cv2.erode(other, NEIGHBOURHOOD), cv2.dilate(other, NEIGHBOURHOOD)
    # Resampling softens a line by a share of its contrast.
    return beyond(image, low, high) - 0.1 * (high - low)
