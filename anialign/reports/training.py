"""The report's training section shows the curves, and the pairs that training learned from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from anialign.reports.plots import Point, line_plot
from anialign.reports.previews import Previews

CURVES = {
    "validation_gain": ("Gain in reward", "On the validation prompts, which choose the checkpoint."),
    "pair_accuracy": ("Pairs in the right order", "How often it favours the better clip of a training pair."),
    "drift": ("Drift", "Its denoising error over the base model's. 1 is no change."),
    "distance": ("Distance", "How far its predictions have moved from the base model's."),
    "winner_error": ("Error on winners", "Its denoising error on the better clips. A steady climb is a warning."),
}
MOST_POINTS, STEPS_TO_A_POINT = 40, 6


def training_section(
    histories: Mapping[str, Sequence[Mapping[str, float]]],
    pairs: Sequence[Mapping[str, Any]],
    mining: Mapping[str, Any],
    candidates: Path,
    max_drift: float,
) -> dict[str, Any]:
    limits = {"validation_gain": {"no gain": 0.0}, "pair_accuracy": {"chance": 0.5}, "drift": {"limit": max_drift}}
    plots = []
    for key, (title, meaning) in CURVES.items():
        lines = {
            name: _curve([row for row in rows if row.get(key) is not None], key) for name, rows in histories.items()
        }
        if any(lines.values()):
            plots.append((title, meaning, line_plot(lines, "step", limits.get(key, {}), key == "pair_accuracy")))
    ranked = sorted(pairs, key=lambda pair: pair["reward_lost"] - pair["reward_won"])
    if gaps := [_point(number, pair["reward_won"] - pair["reward_lost"]) for number, pair in enumerate(ranked, 1)]:
        line = gaps[:-1][:: max(len(gaps) // MOST_POINTS, 1)] + gaps[-1:]
        meaning = "How far the better clip's reward lies above the worse one's, largest first."
        plots.append(("Gap of each pair", meaning, line_plot({"": line}, "pair", {"no gap": 0})))
    chosen = {"largest gap": 0, "smallest gap": -1, "median gap": len(ranked) // 2}
    shown = [_pair(ranked[place], label, candidates) for label, place in list(chosen.items())[: len(ranked)]]
    return {"plots": plots, "names": list(histories), "pairs": shown, "mining": mining}


def _pair(pair: Mapping[str, Any], label: str, candidates: Path) -> dict[str, Any]:
    clips = [
        {"name": name, "reward": pair[f"reward_{side}"], "path": (candidates / pair[side]).with_suffix(".mp4")}
        for name, side in (("better", "won"), ("worse", "lost"))
    ]
    previews = Previews().of([clip["path"] for clip in clips])
    return {"label": label, "prompt": pair["prompt"], "clips": clips, "previews": previews}


def _point(x: float, y: float, half_interval: float = 0) -> Point:
    return x, y, y - half_interval, y + half_interval


def _curve(rows: Sequence[Mapping[str, float]], key: str) -> list[Point]:
    """Return a figure by step. One that is taken at every step is noisy, so neighbouring steps are averaged."""
    if key == "validation_gain":
        return [_point(row["step"], row[key], 1.96 * (row.get("validation_error") or 0)) for row in rows]
    if key in ("drift", "distance") or len(rows) < 2 * STEPS_TO_A_POINT:
        return [_point(row["step"], row[key]) for row in rows]
    table = np.array([(row["step"], row[key]) for row in rows])
    return [
        _point(
            part[:, 0].mean(),
            part[:, 1].mean(),
            stdtrit(len(part) - 1, 0.975) * part[:, 1].std(ddof=1) / np.sqrt(len(part)),
        )
        for part in np.array_split(table, min(len(rows) // STEPS_TO_A_POINT, MOST_POINTS))
    ]
