"""The evaluation's page: the verdict, the figures, and the variants' clips side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anialign.images import read_image
from anialign.models.evaluation.cases import Case
from anialign.models.evaluation.catalogue import MEASURES
from anialign.models.evaluation.measuring import Measured
from anialign.models.parallel import side_by_side
from anialign.report.pages import render
from anialign.report.plots import interval_bars, line_chart
from anialign.report.previews import clip_preview, picture_preview
from anialign.report.summary import FORMATS, MOST_REASONS, verdict

# The clips are inside the page, so their number must not grow with the prompts.
PER_SECTION = 4


def evaluation_page(
    evaluation: Mapping[str, Any],
    cases: Sequence[Case],
    measured: Measured,
    judged: str,
    training: Mapping[str, Any] | None = None,
    reward: Mapping[str, Any] | None = None,
) -> str:
    """The gallery is ordered by how the variant `judged` did against the baseline."""
    variants, groups = evaluation["variants"], dict[str, list[dict[str, Any]]]()
    for name, found in evaluation["measures"].items():
        gains = {variant: own["gains"][name] for variant, own in variants.items() if name in own["gains"]}
        row = {"name": name, "title": MEASURES[name].title, **found, "gains": gains}
        groups.setdefault(MEASURES[name].group, []).append(row | interval_bars(gains, MEASURES[name].tolerance))
    ranked = _ranked(measured, judged, evaluation["baseline"]) if cases else []
    dimensions = reward["dimensions"] if reward else {}
    curves = {name: own["learning_curve"] for name, own in dimensions.items() if own["learning_curve"]}
    return render(
        "evaluation.html",
        verdict=verdict(evaluation),
        further_reasons=evaluation["reasons"][MOST_REASONS:],
        evaluation=evaluation,
        groups=groups,
        formats={**FORMATS, "diversity_ratio": ".2f"},
        sections={
            heading: side_by_side(lambda number: _row(cases[number], number, measured), numbers, "previews")
            for heading, numbers in _sections([number for number, _ in ranked], judged).items()
        },
        every_prompt=[(cases[number].prompt or cases[number].clips(judged)[0].name, gain) for number, gain in ranked],
        judged=judged,
        training=training,
        reward=reward,
        learning_curves=line_chart(curves, "clips") if curves else None,
    )


def _ranked(measured: Measured, judged: str, baseline: str) -> list[tuple[int, float]]:
    """Prompts and the gain of their first clip, worst first."""
    gains = (measured.values[judged]["reward"] - measured.values[baseline]["reward"])[:, 0]
    return [(int(number), float(gains[number])) for number in np.argsort(gains) if not np.isnan(gains[number])]


def _sections(ranked: list[int], judged: str) -> dict[str, list[int]]:
    if len(ranked) <= 3 * PER_SECTION:
        return {f"Every prompt, from {judged}'s worst to its best": ranked} if ranked else {}
    middle = (len(ranked) - PER_SECTION) // 2
    return {
        f"Where {judged} did worst": ranked[:PER_SECTION],
        f"Where {judged} did best": ranked[: -PER_SECTION - 1 : -1],
        "Typical prompts": ranked[middle : middle + PER_SECTION],
    }


def _row(case: Case, number: int, measured: Measured) -> dict[str, Any]:
    rewards = {variant: measured.values[variant]["reward"][number, 0] for variant in case.takes}
    takes = {
        variant: own[0] for variant, own in case.takes.items() if own and own[0] and not np.isnan(rewards[variant])
    }
    image = next(iter(takes.values())).image
    return {
        "prompt": case.prompt,
        "image": image and picture_preview(read_image(image)),
        "clips": [{"name": name, "reward": rewards[name], **clip_preview(take.clip)} for name, take in takes.items()],
    }
