"""This module resamples frames of differing durations to one steady frame rate."""

import numpy as np

FASTEST = 60
COMMON_RATES = (8, 10, 12, 15, 16, 20, 24, 25, 30, 48, 50, 60)
# Containers round times: Matroska to 1 ms, GIF to 10 ms, and a DVD's pulldown to a field.
ROUNDING_SECONDS = 0.012
# Durations fit a rate when each is this close to a whole number of its periods.
LEEWAY = 0.25


def as_in_browsers(durations: np.ndarray) -> np.ndarray:
    """Return an animated picture's durations as browsers take them: 10 ms or less stands for 100 ms."""
    return np.where(durations < 0.0105, 0.1, durations)


def steady_rate(durations: np.ndarray, stated_fps: float | None) -> tuple[float, np.ndarray]:
    """Return a frame rate, and the stored frame that is on screen in each of its periods.

    `durations` are in seconds. Evenly spaced frames are each shown once, and a held frame is repeated.
    """
    gaps = durations[:-1]
    periods = _periods(durations, stated_fps)
    if periods is None:
        # Times on no grid, as in a screen recording, are sampled about as fast as the frames come at their fastest.
        fps = float(min(np.ceil(1 / np.quantile(gaps, 0.1)), FASTEST))
        ends = np.rint(np.cumsum(durations) * fps).astype(int)
        ends[-1] = max(ends[-1], ends[-2] + 1, 2)
        return fps, np.repeat(np.arange(len(durations)), np.diff(ends, prepend=0))
    fps = periods.sum() / gaps.sum()
    # The times are rounded, so a known rate that explains them is truer than their mean.
    known = (rate for rate in (stated_fps, *COMMON_RATES) if rate)
    rounding = min(ROUNDING_SECONDS, LEEWAY / fps)
    fps = next((rate for rate in known if abs(periods.sum() / rate - gaps.sum()) < rounding), fps)
    return float(fps), np.repeat(np.arange(len(durations)), [*periods, max(round(durations[-1] * fps), 1)])


def _periods(durations: np.ndarray, stated_fps: float | None) -> np.ndarray | None:
    """Return how many periods each frame but the last lasts at the rate that fits best, or None if none fits."""
    gaps = durations[:-1]
    errors = gaps - gaps.mean()
    if np.abs(errors).max() < gaps.mean() / 2 and np.abs(errors.cumsum()).max() < ROUNDING_SECONDS:
        return np.ones(len(gaps), int)
    # Drawings on twos and threes have a period that is shorter than any of them.
    rates = [*COMMON_RATES, *(parts / gaps.min() for parts in (1, 2, 3)), *filter(None, [stated_fps])]

    def periods_at(rate: float) -> np.ndarray:
        return np.maximum(np.rint(gaps * rate), 1).astype(int)

    def misfit(rate: float) -> float:
        # The second term prefers the slowest of the rates that fit alike.
        return np.abs(gaps * rate - periods_at(rate)).max() + 0.001 * rate

    best = min((rate for rate in rates if rate < FASTEST + 1), key=misfit)
    periods = periods_at(best)
    drift = (gaps * periods.sum() / gaps.sum() - periods).cumsum()
    return periods if np.abs(gaps * best - periods).max() <= LEEWAY and np.abs(drift).max() <= 1 else None
