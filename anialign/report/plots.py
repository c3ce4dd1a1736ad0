"""Coordinates for the pages' SVG plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anialign.models.comparison import Interval


def line_chart(lines: Mapping[str, Sequence[tuple[float, float]]], across: str) -> dict[str, Any]:
    """In a box of 100 by 100, with y downwards."""
    points = np.array([point for line in lines.values() for point in line], float)
    low, high = points.min(axis=0), points.max(axis=0)
    low[0] = min(low[0], 0)
    span = np.maximum(high - low, 1e-9)
    placed = {
        name: [(100 * x, 100 * (1 - y)) for x, y in (np.array(line) - low) / span] for name, line in lines.items()
    }
    return {"lines": placed, "low": low[1], "high": high[1], "last": high[0], "across": across}


def interval_bars(gains: Mapping[str, Interval], tolerance: float | None) -> dict[str, Any]:
    """Positions from -1 to 1, with no change at 0. Each measure has a scale of its own."""
    bars = {
        name: [gain["mean"], *(gain["mean"] if end is None else end for end in (gain["low"], gain["high"]))]
        for name, gain in gains.items()
    }
    reach = 1.1 * max(tolerance or 0, 1e-6, *(abs(value) for bar in bars.values() for value in bar))
    return {
        "bars": {name: [value / reach for value in bar] for name, bar in bars.items()},
        "limit": tolerance and -tolerance / reach,
    }
