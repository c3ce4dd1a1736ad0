"""The evaluation's page: the verdict, the figures, and the variants' clips side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from anialign.dimensions import DIMENSIONS
from anialign.report.pages import render
from anialign.report.summary import FORMATS, verdict

# The clips are inside the page, so their number must not grow with the prompts.
PER_SECTION = 6


@dataclass(frozen=True)
class Shown:
    prompt: str
    image: Path
    clips: dict[str, Path]
    rewards: dict[str, float]


def evaluation_page(
    evaluation: Mapping[str, Any], reward: Mapping[str, Any], mining: Mapping[str, Any], gallery: Sequence[Shown]
) -> str:
    ranked = sorted(gallery, key=lambda shown: shown.rewards["baseline"] - shown.rewards["gapo"])
    middle = (len(ranked) - PER_SECTION) // 2
    sections = {"Every test prompt": ranked}
    if len(ranked) > 3 * PER_SECTION:
        sections = {
            "Typical prompts": ranked[middle : middle + PER_SECTION],
            "Where GAPO did worst": ranked[: -PER_SECTION - 1 : -1],
            "Where GAPO did best": ranked[:PER_SECTION],
        }
    return render(
        "evaluation.html",
        verdict=verdict(evaluation),
        evaluation=evaluation,
        reward=reward,
        mining=mining,
        sections=sections if ranked else {},
        formats=FORMATS,
        dimensions=DIMENSIONS,
    )
