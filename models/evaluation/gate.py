"""Whether a tuned model may become the champion."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from anialign.models.evaluation.metrics.catalogue import Measure
from anialign.models.evaluation.statistics import FEWEST_PROMPTS, Interval, gain, ratio

# Preferring some clips to others must narrow a model somewhat.
LEAST_DIVERSITY = 0.5
LOST = "it lost the blind study"
CHAMPION_TOLERANCE = 0.01


def harms(
    variant: Mapping[str, np.ndarray], baseline: Mapping[str, np.ndarray], measures: Mapping[str, Measure]
) -> dict[str, str]:
    """Return a reason for each measure that fell past its tolerance. They share a 5% chance of a false alarm."""
    checked = {
        name: measure
        for name, measure in measures.items()
        if measure.tolerance is not None and not np.isnan(variant[name] - baseline[name]).all()
    }
    # Each check looks at one end of a two-sided interval.
    confidence = 1 - 2 * 0.05 / (len(checked) + 1)
    fallen = {}
    for name, measure in checked.items():
        change = gain(variant[name], baseline[name], confidence)
        if change and _below(change, -(measure.tolerance or 0)):
            fallen[name] = f"{measure.title} fell by {-change['mean']:.3f}, past its tolerance of {measure.tolerance:g}"
    variety = ratio(variant["diversity"], baseline["diversity"], confidence)
    if variety and _below(variety, LEAST_DIVERSITY):
        fallen["diversity"] = f"diversity across seeds fell to {variety['mean']:.0%} of the baseline's"
    return fallen


def objections(
    results: Mapping[str, Any], min_motion_ratio: float, max_drift: float, judges: Iterable[str] = ()
) -> list[str]:
    """Return the reasons why a variant must not become the champion. There are none when it may."""
    reward, motion, drift = results["reward_gain"], results["motion_ratio"]["mean"], results.get("drift")
    reasons = []
    if reward["low"] is None:
        reasons.append(f"too few test prompts to tell ({results['prompts']}, and {FEWEST_PROMPTS} are needed)")
    elif reward["low"] <= 0:
        reasons.append(f"no clear gain in reward ({reward['low']:+.3f} to {reward['high']:+.3f})")
    if motion < min_motion_ratio:
        reasons.append(f"it keeps {motion:.1%} of the baseline's motion, and {min_motion_ratio:.0%} is needed")
    if drift is None:
        reasons.append("drift is unknown, since there are no validation prompts")
    elif drift > max_drift:
        reasons.append(f"drift is {drift:.2f}, past evaluate.max_drift ({max_drift:g})")
    for other, study in results.get("human", {}).items():
        if _below(study["score"], 0.5) and other in ("baseline", "champion"):
            whose = "simulated votes" if study["simulated"] else "people"
            reasons.append(f"{LOST}: {whose} preferred the {other} ({study['loss']:.0%} to {study['win']:.0%})")
    if (lead := results.get("against_champion")) and (lead["mean"] < -CHAMPION_TOLERANCE or _below(lead, 0)):
        reasons.append(f"its reward is {-lead['mean']:.3f} below the present champion's")
    for name in judges:
        # Without an interval no fall is ever sure, and the judge would pass anything.
        if reward["low"] is not None and results["gains"].get(name, {}).get("low") is None:
            reasons.append(f"the judge {name} scored fewer than {FEWEST_PROMPTS} of the test prompts")
    return reasons + list(results["harms"].values())


def _below(interval: Interval, limit: float) -> bool:
    return interval["high"] is not None and interval["high"] < limit
