"""An assessment says how far one dimension's scores can be trusted, measured on clips that its head has not seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anialign.models.evaluation.statistics import Interval
from anialign.models.rewards.anime.heads.agreement import duels, over_sources, spearman, spearman_within
from anialign.models.rewards.anime.heads.feedback import Feedback
from anialign.models.rewards.anime.heads.fitting import fit_head
from anialign.models.rewards.anime.heads.head import Head
from anialign.models.rewards.anime.heads.head import scores as scores_of

# A headline below this, or whose interval reaches a half, is near chance.
NEAR_CHANCE = 0.55


def assess(
    scores: np.ndarray, test: Feedback, conditions: np.ndarray, generators: np.ndarray, by_generator: np.ndarray
) -> dict[str, Any]:
    """Return pair accuracies and rank correlations on held-out clips.

    `conditions` names each clip's prompt and image. `by_generator` is a prediction from the clip's generator alone.
    """

    def accuracy(groups: np.ndarray) -> tuple[Interval | None, int]:
        tally = duels(scores, test, groups)

        def share(keep: np.ndarray) -> float | None:
            right, pairs = tally[keep].sum(axis=0)
            return float(right / pairs) if pairs else None

        return over_sources(share, test.source, 0), int(tally[:, 1].sum())

    def correlation(values: np.ndarray, groups: np.ndarray | None = None) -> Interval | None:
        def among(keep: np.ndarray) -> float | None:
            rows = keep & test.rated
            pair = values[rows], test.rating[rows]
            return spearman(*pair) if groups is None else spearman_within(*pair, groups[rows])

        return over_sources(among, test.source, -1)

    # Mining compares clips of one prompt from one generator, which is harder than telling generators apart.
    same_prompt = test.source + "\n" + conditions
    headline, pairs = accuracy(same_prompt + "\n" + generators)
    across, pairs_across = accuracy(same_prompt)
    return {
        "pair_accuracy": headline,
        "pairs": pairs,
        "pair_accuracy_any_generator": across,
        "pairs_any_generator": pairs_across,
        "spearman": correlation(scores),
        "spearman_within_generator": correlation(scores, generators),
        "spearman_of_generator_alone": correlation(by_generator),
    }


def learning_curve(training: Feedback, test: Feedback, mismatched: np.ndarray, head: Head | None) -> list[list[float]]:
    """Return [rated clips, held-out pair accuracy] for no clips, a quarter, half, and all of them (`head`)."""
    sources = np.unique(training.source, return_inverse=True)[1]
    parts = [training[sources % every == 0] for every in (4, 2)]
    heads = [(0, None), *((len(part.source), fit_head(part, mismatched)) for part in parts), (len(sources), head)]
    tallies = [
        (count, *duels(scores_of(fitted, test.evidence), test, test.source).sum(axis=0)) for count, fitted in heads
    ]
    return [[count, float(right / pairs)] for count, right, pairs in tallies if pairs]


def warnings_about(dimensions: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return what a user should know before paying for candidates."""
    near_chance, unmeasured = [], []
    for name, results in dimensions.items():
        headline = results["pair_accuracy"] or results["pair_accuracy_any_generator"]
        if headline and (headline["mean"] < NEAR_CHANCE or (headline["low"] is not None and headline["low"] <= 0.5)):
            near_chance.append(f"{name} ({headline['mean']:.0%})")
        if results["pair_accuracy"] is None or results["pair_accuracy"]["low"] is None:
            unmeasured.append(name)
    warnings = []
    if near_chance:
        warnings.append(f"held-out pair accuracy cannot be told from chance for {', '.join(near_chance)}.")
    if unmeasured:
        warnings.append(
            f"too few held-out clips share a prompt and a generator to say how well {', '.join(unmeasured)} will "
            "rank candidates."
        )
    return warnings
