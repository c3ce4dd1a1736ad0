"""Steadiness is how each drawing sits between its two neighbours.

Movement, fades and cuts put a drawing between its neighbours, however unevenly it is timed. Flicker, line boil, grain
and jitter put it outside them.
"""

import cv2
import numpy as np

from anialign.io.cache import Arrays
from anialign.models.rewards.anime.features.footage import (
    Footage,
    beyond,
    channel_sum,
    flow_between,
    grey,
    length,
    pulled_back,
)

TRACES = ("time", "pulse", "flicker", "boil", "reversal", "travel", "mismatch")


def trace_steadiness(footage: Footage) -> Arrays:
    """Return one value of each trace for every drawing that has two neighbours."""
    rows = []
    for stretch in footage.stretches:
        greys = [grey(drawing) for drawing in stretch.drawings]
        for index in range(1, len(greys) - 1):
            flows = [flow_between(greys[index], greys[index + step]) for step in (-1, 1)]
            before, drawing, after = (image.astype(np.float32) for image in stretch.drawings[index - 1 : index + 2])
            rows.append((stretch.starts[index], *_compare(before, drawing, after, *flows)))
    table = np.array(rows, np.float32).reshape(-1, len(TRACES))
    return {f"drawing_{name}": column for name, column in zip(TRACES, table.T, strict=True)}


def _compare(
    before: np.ndarray, drawing: np.ndarray, after: np.ndarray, back: np.ndarray, forth: np.ndarray
) -> tuple[float, ...]:
    side = np.sqrt(drawing.shape[0] * drawing.shape[1])
    followed = pulled_back(before, back), pulled_back(after, forth)
    # Where the flow is wrong, the unmoved neighbours may still explain the drawing.
    boil = np.minimum(_outside(drawing, *followed), _outside(drawing, before, after))
    coarse = [cv2.resize(image, (6, 6), interpolation=cv2.INTER_AREA) for image in (drawing, *followed)]
    flicker = _outside(*coarse)
    pulse = _outside(*(image.mean(axis=(0, 1)) for image in coarse))
    # Flow means something only along lines.
    lines = channel_sum(cv2.absdiff(drawing, cv2.blur(drawing, (5, 5)))) / 3 + 1e-3
    # Steady movement has its neighbours on opposite sides; a jitter has both on one side.
    reversal = np.sqrt(np.maximum(channel_sum(back * forth), 0))
    travel = (length(back) + length(forth)) / 2
    return (
        pulse.mean(),
        flicker.mean(),
        boil.mean(),
        np.average(reversal, weights=lines) / side,
        np.average(travel, weights=lines) / side,
        np.abs(drawing - followed[0]).mean(),
    )


def _outside(middle: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return beyond(middle, np.minimum(first, second), np.maximum(first, second))
