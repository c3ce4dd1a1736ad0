"""The report's training section shows the curves, and the pairs that training learned from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from anialign.reports.pages import clip_preview, line_chart

CURVES = {
    "pair_accuracy": "pairs in the right order",
    "winner_error": "error on winners",
    "drift": "drift",
    "distance": "distance from the reference",
    "validation_gain": "reward gain on validation prompts",
}
MOST_POINTS = 50


def training_section(
    histories: Mapping[str, Sequence[Mapping[str, float]]],
    pairs: Sequence[Mapping[str, Any]],
    mining: Mapping[str, Any],
    candidates: Path,
) -> dict[str, Any]:
    charts = {}
    for key, title in CURVES.items():
        lines = {
            name: _smoothed([(row["step"], row[key]) for row in rows if key in row]) for name, rows in histories.items()
        }
        if lines := {name: points for name, points in lines.items() if points}:
            charts[title] = line_chart(lines, "step")
    ranked = sorted(pairs, key=lambda pair: pair["reward_lost"] - pair["reward_won"])
    chosen = {"smallest gap": -1, "median gap": len(ranked) // 2, "largest gap": 0}
    gaps = [pair["reward_won"] - pair["reward_lost"] for pair in ranked]
    if gaps:
        charts["gap of each mined pair"] = line_chart({"": _smoothed(list(enumerate(gaps, 1)))}, "pair")
    rows = [
        {
            "prompt": f"{label}, {gaps[place]:.3f}: {ranked[place]['prompt']}",
            "image": None,
            "clips": [
                {
                    "name": name,
                    "reward": ranked[place][f"reward_{side}"],
                    **clip_preview((candidates / ranked[place][side]).with_suffix(".mp4")),
                }
                for name, side in (("winner", "won"), ("loser", "lost"))
            ],
        }
        for label, place in list(chosen.items())[::-1][: len(ranked)]
    ]
    return {"charts": charts, "pairs": rows, "mining": mining}


def _smoothed(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    parts = (
        np.array_split(np.array(points), min(len(points), MOST_POINTS if len(points) > 4 * MOST_POINTS else 20))
        if points
        else []
    )
    return [tuple(part.mean(axis=0)) for part in parts]
