"""What the measures show of one variant beside the baseline: harm, gains outside the reward, and what it has kept."""

from collections.abc import Mapping

import numpy as np

from anialign.models.evaluation.metrics.catalogue import Measure
from anialign.models.evaluation.statistics import Interval, above, below, gain, ratio

Values = Mapping[str, np.ndarray]
# Preferring some clips to others must narrow a model somewhat.
LEAST_DIVERSITY, KEPT_VARIETY = 0.5, 0.85
# Or a sliver of steadiness, from moving a little less, would confirm any gain.
LEAST_GAIN = 0.1
"""The share of a measure's tolerance that a confirming gain has to reach."""
# One end of this interval is passed by chance one time in ten.
KEPT_CONFIDENCE = 0.8


def harms(variant: Values, baseline: Values, measures: Mapping[str, Measure]) -> dict[str, str]:
    """Return a reason for each measure that fell past its tolerance. They share a 5% chance of a false alarm."""
    checked = _taken(variant, baseline, {name: each for name, each in measures.items() if each.tolerance is not None})
    confidence, fallen = _shared_confidence(len(checked) + 1), {}
    for name, measure in checked.items():
        change = gain(variant[name], baseline[name], confidence)
        if change and below(change, -(measure.tolerance or 0)):
            fallen[name] = f"{measure.title} fell by {-change['mean']:.3f}, past its tolerance of {measure.tolerance:g}"
    diversity = ratio(variant["diversity"], baseline["diversity"], confidence)
    if diversity and below(diversity, LEAST_DIVERSITY):
        fallen["diversity"] = f"diversity across seeds fell to {diversity['mean']:.0%} of the baseline's"
    return fallen


def confirmations(variant: Values, baseline: Values, measures: Mapping[str, Measure]) -> dict[str, str]:
    """Return the title of each independent measure that has gained. They share a 5% chance of a false claim."""
    checked = _taken(variant, baseline, {name: each for name, each in measures.items() if each.independent})
    changes = {name: gain(variant[name], baseline[name], _shared_confidence(len(checked))) for name in checked}
    return {
        name: checked[name].title
        for name, change in changes.items()
        if change and above(change, 0) and change["mean"] >= LEAST_GAIN * (checked[name].tolerance or 0)
    }


def kept(variant: Values, baseline: Values) -> dict[str, Interval | None]:
    """Return the ratio in acting, the change in the share of moving clips, and the variety beyond what must stay."""
    return {
        "acting": ratio(variant["acting"], baseline["acting"], KEPT_CONFIDENCE),
        "dynamic_degree": gain(variant["dynamic_degree"], baseline["dynamic_degree"], KEPT_CONFIDENCE),
        "variety": gain(variant["variety"], KEPT_VARIETY * baseline["variety"], KEPT_CONFIDENCE),
    }


def _taken(variant: Values, baseline: Values, measures: Mapping[str, Measure]) -> dict[str, Measure]:
    return {name: measure for name, measure in measures.items() if not np.isnan(variant[name] - baseline[name]).all()}


def _shared_confidence(checks: int) -> float:
    # Each check looks at one end of a two-sided interval.
    return 1 - 2 * 0.05 / max(checks, 1)
