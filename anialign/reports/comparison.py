"""The page of `anialign compare` opens with the ranking, and sets the leader's clips beside the others'."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anialign.models.evaluation.measuring import Case, Measured
from anialign.models.evaluation.results import prompt_rows
from anialign.reports.gallery import gallery
from anialign.reports.measures import measure_groups
from anialign.reports.pages import render
from anialign.reports.summary import leader_verdict, ranked_generators, ranking_warnings


def comparison_page(evaluation: Mapping[str, Any], cases: Sequence[Case], measured: Measured, folder: Path) -> str:
    """Return the page as HTML. Its prompts are ordered by how the leader did against the runner-up."""
    shown = list(dict.fromkeys([*evaluation["ranking"], *measured.values]))
    leader, runner_up = shown[:2]
    headline, reason = leader_verdict(evaluation)
    return render(
        "comparison.html",
        evaluation=evaluation,
        headline=headline,
        reason=reason,
        warnings=ranking_warnings(evaluation),
        columns=ranked_generators(evaluation),
        gallery=gallery(prompt_rows(cases, measured, runner_up), shown, leader, runner_up, folder),
        groups=measure_groups(evaluation, measured.measures),
    )
