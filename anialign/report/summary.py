"""An evaluation in words, for the terminal and the top of the report."""

from collections.abc import Mapping
from typing import Any

FORMATS = {"reward_gain": "+.3f", "win_rate": ".0%", "motion_ratio": ".2f", "truth_gain": "+.3f"}


def verdict(evaluation: Mapping[str, Any]) -> str:
    if not evaluation["promoted"]:
        return f"Nothing is promoted: {'; '.join(evaluation['reasons'])}."
    gapo = evaluation["variants"]["gapo"]
    return (
        f"GAPO is promoted: on {evaluation['prompts']} held-out prompts it wins {gapo['win_rate']['mean']:.0%} "
        f"against the baseline, and moves {gapo['motion_ratio']['mean']:.2f} times as much."
    )


def interval_text(interval: Mapping[str, float | None] | None, style: str = "+.3f") -> str:
    if interval is None:
        return "–"
    bounds = "" if interval["low"] is None else f" [{interval['low']:{style}}, {interval['high']:{style}}]"
    return f"{interval['mean']:{style}}{bounds}"


def summary(evaluation: Mapping[str, Any]) -> str:
    rows = [
        [name, *(interval_text(results[measure], style) for measure, style in FORMATS.items())]
        for name, results in evaluation["variants"].items()
    ]
    header = [["", *(measure.replace("_", " ") for measure in FORMATS)]] if rows else []
    widths = [max(map(len, column)) for column in zip(*header, *rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in header + rows]
    simulated = ["The ratings behind this reward are simulated."] if evaluation["simulated_ratings"] else []
    return "\n".join([*lines, verdict(evaluation), *simulated])


def reward_summary(report: Mapping[str, Any]) -> str:
    lines = []
    for name, results in report["dimensions"].items():
        whose = "simulated" if report["ratings"] == "simulated" else "people's"
        parts = [f"the training-free measure ({results['why']})" if results["why"] else f"{whose} ratings"]
        for key, style in (("pair_accuracy", ".0%"), ("spearman", ".2f")):
            if results[key]:
                parts.append(f"held-out {key.replace('_', ' ')} {interval_text(results[key], style)}")
        lines.append(f"{name}: {'; '.join(parts)}")
    if probes := report["probes"]["spoiled"].values():
        lines.append(f"Spoiled copies caught: {sum(p['caught'] for p in probes)} of {sum(p['clips'] for p in probes)}.")
    return "\n".join(lines)
