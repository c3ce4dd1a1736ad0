"""How often the reward orders two takes of a shot as their labels do: python benchmarks/reward_takes.py RATINGS

Any further arguments are settings, as in `reward.backbones=small`.
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from anialign.config.dimensions import DIMENSIONS, JUDGED, OVERALL, TASTE
from anialign.config.params import parse_assignments
from anialign.config.settings import Settings
from anialign.data.checks import checked_file
from anialign.data.table import refuse_problems
from anialign.models.rewards.anime.copies import Subject
from anialign.models.rewards.anime.heads.assessment import pair_accuracy
from anialign.models.rewards.anime.heads.feature_table import feature_tables
from anialign.models.rewards.anime.heads.feedback import Feedback
from anialign.models.rewards.anime.heads.preference import fit_preference, taste_copies, with_scores
from anialign.models.rewards.anime.model import AnimeReward
from anialign.reports.summary import interval_text


def main(ratings: Path, assignments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    settings = Settings().changed(parse_assignments(assignments or []))
    table, model = checked_file("ratings", ratings, settings), AnimeReward.untrained(settings.reward)
    refuse_problems(table)
    by_clip, (worst, best) = table.rows.groupby("clip", sort=False), settings.ratings.scale
    subjects = [
        Subject(table.locate(row.Index), row.prompt, table.locate(row.image) if row.image else None, row.group)
        for row in by_clip.first().itertuples()
    ]
    shots = np.array([subject.source for subject in subjects])
    look = feature_tables(model.extractor, subjects, [True] * len(shots), settings.reward.spoiled_copies)[TASTE]
    rows = [model.with_stand_ins(model.judge(take.clip, take.prompt, take.image).scores) for take in subjects]
    weights = np.array([model.weights[name] for name in DIMENSIONS])
    evidence = with_scores(look.evidence, np.array([[row[name] for name in DIMENSIONS] for row in rows]), weights)
    copies = replace(taste_copies(look.copies, weights), source=shots[look.copies.source])

    def report(title: str, scores: np.ndarray, feedback: Feedback) -> None:
        accuracy, pairs = pair_accuracy(scores, feedback, shots)
        print(f"{title}: {interval_text(accuracy, '.2f')} of {pairs} pairs")

    for name in (name for name in JUDGED if name in table.columns):
        marks = (by_clip[f"{name}_value"].mean().to_numpy() - worst) / (best - worst)
        feedback = Feedback(evidence, shots, marks, np.zeros((0, 3), int), copies)
        report(f"{name}, with no ratings", np.array([row.get(name, row["reward"]) for row in rows]), feedback)
        if name == OVERALL:
            totals = np.zeros(len(shots))
            for shot in set(shots):
                totals[shots == shot] = fit_preference(feedback[shots != shot], weights).totals(evidence[shots == shot])
            report("overall, taught by the other shots' overall marks", totals, feedback)


if __name__ == "__main__":
    typer.run(main)
