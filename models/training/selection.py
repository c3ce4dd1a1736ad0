"""Chooses the checkpoint and the strength that training ends with, by the figures of the validation prompts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

Figures = Mapping[str, float]
"""`validation_gain`, its standard error `validation_error`, and `validation_motion`."""

# A share of the reference's motion on the validation prompts. An adapter below it loses to any above.
KEPT_MOTION = 0.95
WEAKER, STRONGER = (0.65, 0.4, 0.25, 0.15, 0.1), (1.5,)
USUAL_STRENGTHS = 2
"""How many are tried beside 1, in a plan of the work."""


class Choice(NamedTuple):
    step: int
    strength: float = 1.0


def merit(figures: Figures) -> tuple[bool, float]:
    keeps = figures.get("validation_motion", 1) >= KEPT_MOTION
    return keeps, figures.get("validation_gain", 0) - figures.get("validation_error", 0)


def next_strength(tried: Mapping[float, Figures]) -> float | None:
    """Return the strength to try next, given the figures of 1 and of any others. It goes on while that helps."""
    best = max(tried, key=lambda strength: merit(tried[strength]))
    keeps, gain = merit(tried[best])
    if best == min(tried) or not keeps or gain <= 0:
        return next((strength for strength in WEAKER if strength not in tried), None)
    return next((strength for strength in STRONGER if strength not in tried), None) if best == max(tried) else None


def at_strength(strength: float, figures: Figures) -> dict[str, float]:
    """Return the figures under the names that they have in a step's metrics."""
    return {f"strength_{strength:g}/{name}": value for name, value in figures.items()}


def strengths_in(metrics: Figures) -> dict[float, dict[str, float]]:
    """Return a step's figures by strength."""
    tried: dict[float, dict[str, float]] = {}
    for key, value in metrics.items():
        prefix, _, name = key.rpartition("/")
        tried.setdefault(float(prefix.removeprefix("strength_") or 1), {})[name] = value
    return tried


def figures_of(choice: Choice, history: Sequence[Figures]) -> Figures:
    """Return the figures of a choice. Those of step 0 are the reference's own, and so empty."""
    return strengths_in(history[choice.step - 1]).get(choice.strength, {}) if choice.step else {}
