"""Agreement with people by nested cross-validation over groups: python benchmarks/reward_agreement.py RATINGS"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.checks import checked_file
from anialign.data.table import refuse_problems
from anialign.models.rewards.anime.backbones.presets import PRESETS
from anialign.models.rewards.anime.copies import Subject
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.heads.agreement import one_against_the_rest, spearman
from anialign.models.rewards.anime.heads.assessment import assess
from anialign.models.rewards.anime.heads.feature_table import feature_tables
from anialign.models.rewards.anime.heads.feedback import Feedback
from anialign.models.rewards.anime.heads.fitting import fit_head
from anialign.models.rewards.anime.heads.head import scores
from anialign.reports.summary import interval_text

FOLDS = 5


def main(ratings: Path, backbones: str = "standard", shuffles: int = 5) -> None:
    """Ratings are 1-5. Each shuffle deals the groups into the outer folds afresh."""
    table = checked_file("ratings", ratings, Settings())
    refuse_problems(table)
    clips = table.rows.groupby("clip", sort=False).first()
    subjects = [
        Subject(table.locate(row.Index), row.prompt, table.locate(row.image) if row.image else None, row.group)
        for row in clips.itertuples()
    ]
    groups, extractor = clips["group"].to_numpy(str), FeatureExtractor(PRESETS[backbones])
    rated = [name for name in DIMENSIONS if name in table.columns]
    means = (table.rows.groupby("clip", sort=False)[[f"{name}_value" for name in rated]].mean().to_numpy() - 1) / 4
    results: dict[str, list[dict]] = {name: [] for name in rated}
    plain = np.array([_plain_features(extractor, subject) for subject in subjects])
    copied = feature_tables(extractor, subjects, [True] * len(subjects), Settings().reward.spoiled_copies)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(1, 5, 9)))
    for shuffle in range(shuffles):
        names, numbers = np.unique(groups, return_inverse=True)
        folds = np.random.default_rng(shuffle).permutation(len(names))[numbers] % FOLDS
        # Gathered for each fold, so that no held-out prompt serves as a mismatch.
        tables = [feature_tables(extractor, subjects, folds != fold) for fold in range(FOLDS)]
        for name, rating in zip(rated, means.T, strict=True):
            rows = tables[0][name].clips
            copies = replace(copied[name].copies, source=groups[copied[name].copies.source])
            feedback = Feedback(tables[0][name].evidence, groups[rows], rating[rows], np.zeros((0, 3), int), copies)
            generators, (predicted, guessed, quick) = clips["generator"].to_numpy(str)[rows], np.zeros((3, len(rows)))
            for fold in range(FOLDS):
                test = folds[rows] == fold
                head = fit_head(feedback[~test], tables[fold][name].mismatched)
                predicted[test] = scores(head, feedback.evidence[test])
                guessed[test] = [feedback.rating[~test & (generators == maker)].mean() for maker in generators[test]]
                quick[test] = ridge.fit(plain[rows][~test], feedback.rating[~test]).predict(plain[rows][test])
            figures = assess(predicted, feedback, groups[rows], generators, guessed)
            results[name].append(figures | {"quick": spearman(quick, feedback.rating)})

    for name, runs in results.items():
        given = table.rows.dropna(subset=f"{name}_value")
        raters = one_against_the_rest(*(given[column].to_numpy() for column in ("clip", "rater", f"{name}_value")))
        print(f"{name} (one rater against the others: {raters:.2f})")
        print(f"  spearman of a quick ridge on the same folds: {np.mean([run['quick'] for run in runs]):.3f}")
        for figure in (
            "spearman",
            "spearman_within_generator",
            "spearman_of_generator_alone",
            "pair_accuracy_any_generator",
        ):
            intervals = [run[figure] for run in runs if run[figure]]
            mean = (
                {key: np.mean([interval[key] for interval in intervals]) for key in ("mean", "low", "high")}
                if intervals
                else None
            )
            print(
                f"  {figure}: {interval_text(mean, '.3f')}; by shuffle",
                *(f"{interval['mean']:.3f}" for interval in intervals),
            )


def _plain_features(extractor: FeatureExtractor, subject: Subject) -> np.ndarray:
    """SigLIP, DINOv2 and frame differences."""
    seen = extractor.observe(subject.clip, subject.prompt, subject.image).clip
    return np.hstack([seen["image_text"].mean(axis=0), seen["summary"].mean(axis=0), seen["drawing_mismatch"].mean()])


if __name__ == "__main__":
    typer.run(main)
