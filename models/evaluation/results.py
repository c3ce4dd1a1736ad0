"""From measured clips to the content of `evaluation.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anialign.models.evaluation.evidence import confirmations, harms, kept
from anialign.models.evaluation.measuring import Case, Measured
from anialign.models.evaluation.metrics.catalogue import JUDGES, REWARD, Measure
from anialign.models.evaluation.statistics import gain, per_prompt, ratio, win_rate

Values = dict[str, np.ndarray]
# A smaller change in reward prints as 0.000, so the prompt is neither better nor worse.
LEAST_CHANGE = 0.0005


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
    by_prompt = per_prompt(variant["reward"] - baseline["reward"])
    return {
        "prompts": len(by_prompt),
        "prompts_better": int((by_prompt >= LEAST_CHANGE).sum()),
        "prompts_worse": int((by_prompt <= -LEAST_CHANGE).sum()),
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


def prompt_rows(cases: Sequence[Case], measured: Measured, baseline: str) -> list[dict[str, Any]]:
    """Return a row for each prompt: its pictures, and each variant's clips with their change from `baseline`."""
    rows = []
    for number, case in enumerate(cases):
        first = next((take for takes in case.takes.values() for take in takes if take), None)
        pictures = {"image": first.image, "last_image": first.last_image} if first else {}
        variants = {name: _on_prompt(case, number, measured, name, baseline) for name in case.takes}
        paths = {key: path.as_posix() for key, path in pictures.items() if path}
        rows.append({"prompt": case.prompt, "image": None, "last_image": None, **paths, "variants": variants})
    return rows


def _on_prompt(case: Case, number: int, measured: Measured, variant: str, baseline: str) -> dict[str, Any]:
    """Return a variant's clips by seed. `reward`, `gain` and the scores that `moved` are means over the seeds."""
    values, takes = measured.values, case.takes[variant]
    rewards = values[variant]["reward"][number]

    def change(name: str) -> float | None:
        ours, theirs = (_mean(values[side][name][[number]]) for side in (variant, baseline))
        return None if ours is None or theirs is None else ours - theirs

    moved = {
        name: difference
        for name, measure in measured.measures.items()
        if measure.group == REWARD and measure.tolerance
        if (difference := change(name)) and abs(difference) > measure.tolerance
    }
    return {
        "clips": [take.clip.as_posix() if take else None for take in takes],
        "rewards": [None if np.isnan(reward) else float(reward) for reward in rewards[: len(takes)]],
        "reward": _mean(rewards[None]),
        "gain": change("reward"),
        "moved": dict(sorted(moved.items(), key=lambda item: -abs(item[1]))),
    }


def _mean(values: np.ndarray) -> float | None:
    return float(means.mean()) if len(means := per_prompt(values)) else None
