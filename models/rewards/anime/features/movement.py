"""This module measures how much the subject moves, apart from the camera. Flicker and grain do not count."""

from bisect import bisect_right

import cv2
import numpy as np

from anialign.io.cache import Arrays
from anialign.models.rewards.anime.features.footage import (
    Footage,
    beyond,
    flow_between,
    grey,
    length,
    pixel_grid,
    pulled_back,
)

# Seconds between the drawings compared. Longer than a drawing on threes, so timing on ones or twos is the same.
INTERVAL = 0.25
TRACES = ("time", "change", "speed", "right", "down", "camera")
ECC_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 1e-4)
NEIGHBOURHOOD = np.ones((3, 3), np.uint8)


def trace_movement(footage: Footage) -> Arrays:
    """Return one value of each trace for every interval. Distances are in frame sides."""
    rows = []
    for stretch in footage.stretches:
        first, duration = stretch.starts[0], stretch.end - stretch.starts[0]
        times = first + np.arange(max(int(duration / INTERVAL - 1e-3), 1) + 1) * min(INTERVAL, 0.99 * duration)
        shown = [bisect_right(stretch.starts, time + 1e-3) - 1 for time in times]
        for time, start, end in zip(times, shown, shown[1:], strict=False):
            moved = _movement(stretch.drawings[start], stretch.drawings[end]) if start != end else (0,) * 5
            rows.append((time, *moved))
    return {f"interval_{name}": column for name, column in zip(TRACES, np.array(rows, np.float32).T, strict=True)}


def _movement(first: np.ndarray, second: np.ndarray) -> tuple[float, ...]:
    side = np.sqrt(first.shape[0] * first.shape[1])
    greys = grey(first), grey(second)
    flow = flow_between(*greys)
    start, end = (_structure(image) for image in greys)
    camera = _camera(flow, start, end)
    changed = _changed(start, end, camera)
    subject = (flow - camera) * cv2.dilate(changed, NEIGHBOURHOOD, iterations=2)[..., None] / side
    return (
        changed.mean(),
        length(subject).mean(),
        subject[..., 0].mean(),
        subject[..., 1].mean(),
        length(camera).mean() / side,
    )


def _structure(image: np.ndarray) -> np.ndarray:
    """Return a band-passed image, without the finest detail, which is grain, and the coarsest, which is light."""
    values = image.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), 0.8) - cv2.GaussianBlur(values, (0, 0), 4)


def _camera(flow: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the camera's flow: none, or the affine map that best explains the frame's rim, where backgrounds are."""
    height, width = start.shape
    rim = np.ones(start.shape, bool)
    rim[height // 5 : -height // 5, width // 5 : -width // 5] = False
    grid, sampled = pixel_grid(start.shape), np.zeros(start.shape, bool)
    sampled[1::3, 1::3] = np.abs(start[1::3, 1::3]) > 2
    candidates = [np.zeros_like(flow)]
    for points in (sampled & rim, sampled):
        if points.sum() >= 12:
            matrix, _ = cv2.estimateAffine2D(grid[points], (grid + flow)[points], ransacReprojThreshold=0.5)
            if matrix is not None:
                candidates.append(cv2.transform(grid, _refined(matrix, start, end)) - grid)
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


def _changed(start: np.ndarray, end: np.ndarray, camera: np.ndarray) -> np.ndarray:
    """Return, from 0 to 1 for each pixel, how surely something other than the camera changed it."""
    held = pulled_back(end, camera)
    # A pixel's leeway forgives an inexact camera, and lines that merely boil.
    excess = np.maximum(_beyond_leeway(start, held), _beyond_leeway(held, start))
    grain = min(float(np.median(np.abs(start - held))), 2)
    # What the camera has just brought into view cannot be compared.
    landing, margin = pixel_grid(start.shape) + camera, 4
    visible = cv2.inRange(landing, (margin, margin), (start.shape[1] - margin - 1, start.shape[0] - margin - 1)) > 0
    visible[:margin] = visible[-margin:] = visible[:, :margin] = visible[:, -margin:] = False
    return (np.clip((excess - 2 - 2 * grain) / 4, 0, 1) * visible).astype(np.float32)


def _beyond_leeway(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    low, high = cv2.erode(other, NEIGHBOURHOOD), cv2.dilate(other, NEIGHBOURHOOD)
    # Resampling softens a line by a share of its contrast.
    return beyond(image, low, high) - 0.1 * (high - low)
