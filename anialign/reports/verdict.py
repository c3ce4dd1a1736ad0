"""The top of a report says in plain words what was decided, what it gains and costs, and who judged."""

from collections.abc import Callable, Mapping
from typing import Any

from anialign.models.evaluation.evidence import LEAST_GAIN
from anialign.models.evaluation.gate import PROMOTED, REJECTED
from anialign.models.evaluation.metrics.catalogue import REWARD, Measure
from anialign.models.evaluation.statistics import Interval, above, below

# A smaller fall in motion or diversity is not worth a line.
NOTABLE = 0.02


def headline(evaluation: Mapping[str, Any]) -> str:
    name = evaluation["algorithm"].upper()
    if evaluation["verdict"] == PROMOTED:
        return f"{name} passes the gate: the tuned model is better than the baseline"
    if evaluation["verdict"] == REJECTED:
        return f"Nothing is promoted: {name} is rejected"
    return f"Nothing is promoted yet: there is too little evidence to judge {name}"


def gains(results: Mapping[str, Any], measures: Mapping[str, Measure]) -> list[str]:
    scores = {name: measure for name, measure in measures.items() if measure.group == REWARD}
    risen = _clear_changes(results, scores, above)
    return [
        f"{results['prompts_better']} of {results['prompts']} prompts got better. "
        f"The reward, which runs from 0 to 1, changed by {results['reward_gain']['mean']:+.3f}.",
        f"Clearly up: {risen}." if risen else "No single score is clearly up.",
    ]


def costs(results: Mapping[str, Any], measures: Mapping[str, Measure], worst: float | None) -> list[str]:
    """`worst` is the lowest gain on any prompt."""
    by = f", the worst by {-worst:.3f}" if worst is not None and results["prompts_worse"] else ""
    lines = [f"{results['prompts_worse']} of {results['prompts']} prompts got worse{by}."]
    for key, wording in (("motion_ratio", "Its figures move"), ("diversity_ratio", "Its takes of one prompt differ")):
        if (ratio := results[key]) and ratio["mean"] < 1 - NOTABLE:
            doubt = "" if below(ratio, 1) else ", which may be chance"
            lines.append(f"{wording} {1 - ratio['mean']:.0%} less{doubt}.")
    fallen = _clear_changes(results, measures, below)
    return lines + ([f"Clearly down: {fallen}."] if fallen else [])


def _clear_changes(
    results: Mapping[str, Any], measures: Mapping[str, Measure], lies: Callable[[Interval, float], bool]
) -> str:
    """List the measures that the gate watches whose interval `lies` on one side of 0, the largest change first."""
    changes = {
        measure.title: change["mean"]
        for name, measure in measures.items()
        if measure.tolerance and (change := results["gains"].get(name)) and lies(change, 0)
        if abs(change["mean"]) >= LEAST_GAIN * measure.tolerance
    }
    return "; ".join(f"{title} {changes[title]:+.3f}" for title in sorted(changes, key=lambda t: -abs(changes[t])))


def judges(results: Mapping[str, Any], baseline: str, is_trained_on: bool) -> list[str]:
    """`is_trained_on` says that training is known to have used this reward. A library call may give any other."""
    judge = (
        "the reward that it was trained on, which flatters it"
        if is_trained_on
        else "the reward. If it was trained on that reward, this flatters it"
    )
    lines = [f"It wins {results['win_rate']['mean']:.0%} against the baseline by {judge}."]
    witnesses = list(results["confirmed_by"].values())
    count = f"{len(witnesses)} measure{'s' * (len(witnesses) > 1)}"
    lines.append(
        f"A gain also shows in {count} outside the reward." if witnesses else "No outside measure confirms it."
    )
    if not (study := results.get("human", {}).get(baseline)):
        return [*lines, "No person has voted on these clips."]
    voters = "Simulated voters" if study["simulated"] else "People"
    return [*lines, f"{voters} chose it in {study['win']:.0%} of blind votes, and the baseline in {study['loss']:.0%}."]
