"""The evaluation's page shows the verdict, the figures, and the variants' clips side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anialign.io.images import read_image
from anialign.models.evaluation.measuring import Case, Measured
from anialign.models.parallel import thread_map
from anialign.reports.pages import clip_preview, interval_bars, line_chart, picture_preview, render
from anialign.reports.summary import FORMATS, MOST_REASONS, overall_summary, verdict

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
    """Return the page as HTML. Its gallery is ordered by how the variant `judged` did against the baseline."""
    variants, groups = evaluation["variants"], dict[str, list[dict[str, Any]]]()
    for name, found in evaluation["measures"].items():
        measure = measured.measures[name]
        gains = {variant: figures["gains"][name] for variant, figures in variants.items() if name in figures["gains"]}
        row = {"name": name, "title": measure.title, **found, "gains": gains}
        groups.setdefault(measure.group, []).append(row | interval_bars(gains, measure.tolerance))
    ranked = _ranked(measured, judged, evaluation["baseline"]) if cases else []
    dimensions = reward["dimensions"] if reward else {}
    curves = {name: figures["learning_curve"] for name, figures in dimensions.items() if figures["learning_curve"]}
    return render(
        "evaluation.html",
        verdict=verdict(evaluation),
        further_reasons=evaluation["reasons"][MOST_REASONS:],
        evaluation=evaluation,
        groups=groups,
        formats={**FORMATS, "diversity_ratio": ".2f"},
        sections={
            heading: thread_map(lambda number: _row(cases[number], number, measured), numbers, "previews")
            for heading, numbers in _sections([number for number, _ in ranked], judged).items()
        },
        every_prompt=[(cases[number].prompt or cases[number].clips(judged)[0].name, gain) for number, gain in ranked],
        judged=judged,
        training=training,
        reward=reward,
        overall=overall_summary(reward) if reward else [],
        learning_curves=line_chart(curves, "clips") if curves else None,
    )


def _ranked(measured: Measured, judged: str, baseline: str) -> list[tuple[int, float]]:
    """Return each prompt's number with the reward gain of its first clip, worst first."""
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
        variant: seeds[0]
        for variant, seeds in case.takes.items()
        if seeds and seeds[0] and not np.isnan(rewards[variant])
    }
    image = next(iter(takes.values())).image
    return {
        "prompt": case.prompt,
        "image": image and picture_preview(read_image(image)),
        "clips": [{"name": name, "reward": rewards[name], **clip_preview(take.clip)} for name, take in takes.items()],
    }
