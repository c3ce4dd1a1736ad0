"""From measured clips to the content of `evaluation.json`."""

from typing import Any

import numpy as np

from anialign.models.comparison import gain, per_prompt, ratio, win_rate
from anialign.models.evaluation.catalogue import MEASURES
from anialign.models.evaluation.gate import harms
from anialign.models.evaluation.measuring import Measured

Values = dict[str, np.ndarray]


def results(measured: Measured, baseline: str, variants: list[str]) -> dict[str, Any]:
    values = measured.values
    means = {
        name: {
            variant: float(found.mean())
            for variant in (baseline, *variants)
            if len(found := per_prompt(values[variant][name]))
        }
        for name in MEASURES
    }
    return {
        "baseline": baseline,
        "variants": {variant: compared(values[variant], values[baseline]) for variant in variants},
        "measures": {
            name: {"means": own, "network": measured.networks.get(name)} for name, own in means.items() if own
        },
        "not_run": measured.not_run,
    }


def compared(variant: Values, baseline: Values) -> dict[str, Any]:
    gains = {name: gain(variant[name], baseline[name]) for name in MEASURES}
    return {
        "prompts": len(per_prompt(variant["reward"] - baseline["reward"])),
        "reward_gain": gains["reward"],
        "win_rate": win_rate(variant["reward"], baseline["reward"]),
        "motion_ratio": ratio(variant["flow"], baseline["flow"]),
        "diversity_ratio": ratio(variant["diversity"], baseline["diversity"]),
        "truth_gain": gains["truth"],
        "gains": {name: interval for name, interval in gains.items() if interval},
        "harms": harms(variant, baseline),
    }
