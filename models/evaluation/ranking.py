"""Ranks generators whose clips were made elsewhere, on the prompts that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from anialign.models.evaluation.measuring import Measured
from anialign.models.evaluation.results import Values, results
from anialign.models.evaluation.statistics import gain, per_prompt
from anialign.models.rewards.anime.acting import LEAST_ACTING

# A generator joins the ranking only if this share of the fullest generator's prompts is still shared.
LEAST_SHARED = 0.5
# A leader with less than this share of the others' median acting hardly moves.
LEAST_MOTION = 0.5
ACROSS_SEEDS = ("diversity", "variety")


def ranking(measured: Measured) -> dict[str, Any]:
    """Return the figures of a comparison's `evaluation.json`. The first generator is the baseline."""
    filled = with_equal_seeds(measured)
    baseline, *variants = filled.values
    covered = {name: _has_value(values["reward"]) for name, values in filled.values.items()}
    ranked = _comparable(covered)
    shared = {name: _on_shared_prompts(filled.values, name, ranked) for name in ranked}
    order = sorted(ranked, key=lambda name: -per_prompt(shared[name]["reward"]).mean())
    unranked = {name: int(prompts.sum()) for name, prompts in covered.items() if name not in ranked}
    # A gain is paired, so it rests on the prompts that the baseline keeps here.
    found = results(replace(filled, values=filled.values | shared), baseline, variants)
    apart = [name for name in variants if name in unranked or baseline in unranked]
    found["variants"] |= results(filled, baseline, apart)["variants"]
    leads = {name: gain(shared[order[0]]["reward"], shared[name]["reward"]) for name in order[1:]}
    return {
        "ranking": order + [name for name, prompts in unranked.items() if prompts],
        "shared_prompts": len(per_prompt(shared[order[0]]["reward"])) if order else 0,
        "unranked": unranked,
        "lead_over": leads,
        "warnings": [*_still_leader(shared, order), *_identical(measured.values)],
        **found,
    }


def with_equal_seeds(measured: Measured) -> Measured:
    """Let a generator's mean on a prompt stand in for each take that it lacks and another has.

    Every take then counts, and a paired difference equals the difference of the two means.
    """
    values: dict[str, Values] = {name: {} for name in measured.values}
    for measure in measured.measures:
        stacked = np.ma.masked_invalid([found[measure] for found in measured.values.values()])
        is_lacking = np.ma.getmaskarray(stacked) & (stacked.count(axis=0) > 0)
        means = stacked.mean(axis=2, keepdims=True).filled(np.nan)
        for name, array in zip(values, np.where(is_lacking, means, stacked.filled(np.nan)), strict=True):
            values[name][measure] = array
    return replace(measured, values=values)


def _has_value(values: np.ndarray) -> np.ndarray:
    return ~np.isnan(values).all(axis=1)


def _comparable(covered: Mapping[str, np.ndarray]) -> list[str]:
    """Return the generators to rank. One with few prompts is left out, or it would shrink everyone's evidence."""
    fullest = sorted(covered, key=lambda name: -covered[name].sum())
    shared, ranked = covered[fullest[0]], list[str]()
    enough = LEAST_SHARED * shared.sum()
    for name in fullest:
        # The first two are compared on whatever they share.
        if (both := shared & covered[name]).any() and (len(ranked) < 2 or both.sum() >= enough):
            shared = both
            ranked.append(name)
    return [name for name in covered if name in ranked]


def _on_shared_prompts(values: Mapping[str, Values], name: str, ranked: Sequence[str]) -> Values:
    """Return a generator's values, without the prompts on which another of the ranked lacks the measure."""
    is_shared = np.all([_has_value(values[other]["reward"]) for other in ranked], axis=0)
    kept = {}
    for measure, array in values[name].items():
        taken = [prompts for other in ranked if (prompts := _has_value(values[other][measure])).any()]
        kept[measure] = np.where(np.all([is_shared, *taken], axis=0)[:, None], array, np.nan)
    return kept


def _still_leader(shared: Mapping[str, Values], order: Sequence[str]) -> list[str]:
    if len(order) < 2:
        return []
    leader, *others = (float(per_prompt(shared[name]["acting"]).mean()) for name in order)
    advice = "A still clip is smooth and stays on model for free, so watch its clips before you trust its lead."
    if leader < LEAST_MOTION * (usual := float(np.median(others))):
        return [f"The leader, {order[0]}, hardly moves: it has {leader / usual:.0%} of the others' acting. {advice}"]
    return [f"The leader, {order[0]}, hardly moves. {advice}"] if leader < LEAST_ACTING else []


def _identical(values: Mapping[str, Values]) -> list[str]:
    """Name the generators that have the same clips. They are told by their measures, which no container changes."""
    stacked = {
        name: np.array([array for measure, array in found.items() if measure not in ACROSS_SEEDS])
        for name, found in values.items()
    }
    warnings = []
    for one, other in combinations(values, 2):
        has_both = ~np.isnan(values[one]["reward"] + values[other]["reward"])
        is_same = np.isclose(stacked[one], stacked[other], rtol=0, atol=1e-9, equal_nan=True).all(axis=0)
        if count := (is_same & has_both).sum():
            warnings.append(
                f"{one} and {other} have identical clips in {count} of {has_both.sum()} pairs. "
                "Check that one is not a copy of the other, and that any adapter was loaded."
            )
    return warnings
