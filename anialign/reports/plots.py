"""These functions lay out plots. Places run from 0 to 1 along each scale, and `plots.html` draws them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anialign.models.evaluation.statistics import Interval

Point = tuple[float, float, float, float]
"""x, y, and the low and the high end of y's 95% interval. Where it has none, both are y."""


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: dict[float, str]
    """The label of each tick, by its value."""

    def place(self, value: float) -> float:
        return round((value - self.low) / (self.high - self.low), 4)


def scale_over(values: Iterable[float], percent: bool = False, most_steps: int = 4) -> Scale:
    """Return a scale that holds the values, and starts and ends on a round number."""
    low, high = min(values := list(values)), max(values)
    span = high - low if high - low > 1e-9 else abs(high) or 1
    unit = 10.0 ** math.floor(math.log10(span / most_steps))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit * most_steps >= span * 0.999)
    first = math.floor(low / step + 1e-9)
    ticks = [step * number for number in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
    labels = {tick: f"{100 * tick:g}%" if percent else f"{tick:g}" for tick in ticks}
    return Scale(ticks[0], ticks[-1], labels)


def line_plot(
    lines: Mapping[str, Sequence[Point]],
    across: str,
    limits: Mapping[str, float] = {},
    percent: bool = False,
    spanning: Sequence[float] = (),
) -> dict[str, Any]:
    """Return a plot of named lines, each in the band of its interval. `limits` are levels to mark, by their label."""
    points = [point for line in lines.values() for point in line]
    most = 1 if percent else math.inf
    least = 0 if percent else -math.inf
    x = scale_over([0, *(point[0] for point in points)], most_steps=5)
    ends = [min(max(end, least), most) for point in points for end in point[2:]]
    y = scale_over([*ends, *limits.values(), *spanning], percent)

    def edge(line: Sequence[Point], part: int) -> list[tuple[float, float]]:
        return [(x.place(point[0]), y.place(min(max(point[part], least), most))) for point in line]

    drawn = {
        name: {"points": edge(line, 1), "band": edge(line, 2) + edge(line, 3)[::-1]} for name, line in lines.items()
    }
    return {"lines": drawn, "x": x, "y": y, "across": across, "limits": limits}


def interval_plot(
    intervals: Sequence[Interval | float | None],
    neutral: float | None = 0,
    limit: float | None = None,
    spanning: Sequence[float] = (),
    percent: bool = False,
) -> dict[str, Any]:
    """Return intervals on one scale, which also holds the `neutral` value, a `limit` and any it is `spanning`."""
    bars = [None if interval is None else _bar(interval) for interval in intervals]
    marks = [value for value in (neutral, limit, *spanning) if value is not None]
    scale = scale_over([*marks, *(value for bar in bars for value in bar or ())], percent, most_steps=3)
    return {
        "scale": scale,
        "bars": [bar and list(map(scale.place, bar)) for bar in bars],
        "neutral": None if neutral is None else scale.place(neutral),
        "limit": None if limit is None else scale.place(limit),
    }


def _bar(interval: Interval | float) -> list[float]:
    """Return the low end, the mean and the high end. With no interval, all three are the mean."""
    if isinstance(interval, int | float):
        return [interval] * 3
    return [interval["mean"] if end is None else end for end in (interval["low"], interval["mean"], interval["high"])]
