"""From measured clips to the content of `evaluation.json`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anialign.models.evaluation.evidence import confirmations, harms, kept
from anialign.models.evaluation.measuring import Measured
from anialign.models.evaluation.metrics.catalogue import JUDGES, Measure
from anialign.models.evaluation.statistics import gain, per_prompt, ratio, win_rate

Values = dict[str, np.ndarray]


def results(measured: Measured, baseline: str, variants: list[str]) -> dict[str, Any]:
    values = measured.values
    means = {
        name: {
            variant: float(prompt_means.mean())
            for variant in (baseline, *variants)
            if len(prompt_means := per_prompt(values[variant][name]))
        }
        for name in measured.measures
    }
    return {
        "baseline": baseline,
        "variants": {variant: compared(values[variant], values[baseline], measured.measures) for variant in variants},
        "measures": {
            name: {"means": by_variant, "network": measured.networks.get(name)}
            for name, by_variant in means.items()
            if by_variant
        },
        "judges": {
            name: {"tolerance": measure.tolerance}
            for name, measure in measured.measures.items()
            if measure.group == JUDGES
        },
        "not_run": measured.not_run,
    }


def compared(variant: Values, baseline: Values, measures: Mapping[str, Measure]) -> dict[str, Any]:
    gains = {name: gain(variant[name], baseline[name]) for name in measures}
    return {
        "prompts": len(per_prompt(variant["reward"] - baseline["reward"])),
        "reward_gain": gains["reward"],
        "win_rate": win_rate(variant["reward"], baseline["reward"]),
        "motion_ratio": ratio(variant["acting"], baseline["acting"]),
        "diversity_ratio": ratio(variant["diversity"], baseline["diversity"]),
        "truth_gain": gains["truth"],
        "gains": {name: interval for name, interval in gains.items() if interval},
        "variety": {"mean": _mean(variant["variety"]), "baseline": _mean(baseline["variety"])},
        "harms": harms(variant, baseline, measures),
        "confirmed_by": confirmations(variant, baseline, measures),
        "kept": kept(variant, baseline),
    }


def _mean(values: np.ndarray) -> float | None:
    return float(means.mean()) if len(means := per_prompt(values)) else None
