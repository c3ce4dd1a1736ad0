"""The evaluation's page opens with the gate's verdict and clips, and folds the statistics away."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anialign.models.evaluation.measuring import Case, Measured
from anialign.models.evaluation.results import prompt_rows
from anialign.reports.gallery import gallery
from anialign.reports.glossary import QUESTIONS
from anialign.reports.measures import measure_groups
from anialign.reports.pages import render
from anialign.reports.reward import reward_section
from anialign.reports.verdict import costs, gains, headline, judges


def evaluation_page(
    evaluation: Mapping[str, Any],
    cases: Sequence[Case],
    measured: Measured,
    judged: str,
    training: Mapping[str, Any] | None = None,
    reward: Mapping[str, Any] | None = None,
    folder: Path | None = None,
) -> str:
    """Return the page on the variant `judged` as HTML. Given its `folder`, it links to the clips that do not fit."""
    sections: dict[str, Any] = {"gallery": None}
    if variants := evaluation["variants"]:
        baseline, results, measures = evaluation["baseline"], variants[judged], measured.measures
        shown = list(dict.fromkeys([baseline, judged, *measured.values]))
        clips = gallery(prompt_rows(cases, measured, baseline), shown, judged, baseline, folder)
        columns = list(dict.fromkeys([judged, baseline, *variants]))
        sections = {
            "gallery": clips,
            "in_short": {
                "What it gains": gains(results, measures),
                "What it costs": costs(results, measures, clips["rows"][0]["gain"]),
                "Who judged": judges(results, baseline, is_trained_on=training is not None),
            },
            "columns": columns,
            "groups": measure_groups(evaluation, measures),
        }
    return render(
        "evaluation.html",
        evaluation=evaluation,
        headline=headline(evaluation),
        questions=QUESTIONS,
        titles={name: measure.title for name, measure in measured.measures.items()},
        judged=judged,
        training=training,
        reward=reward and reward_section(reward, folder),
        **sections,
    )
