"""An assessment says how far one dimension's scores can be trusted, measured on clips that its head has not seen."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from anialign.config.dimensions import OVERALL
from anialign.models.evaluation.statistics import Interval
from anialign.models.rewards.anime.heads.agreement import duels, over_sources, spearman, spearman_within
from anialign.models.rewards.anime.heads.feedback import Feedback
from anialign.models.rewards.anime.heads.fitting import fit_head
from anialign.models.rewards.anime.heads.head import Head
from anialign.models.rewards.anime.heads.head import scores as scores_of

# A headline below this, or whose interval reaches a half, is near chance.
NEAR_CHANCE = 0.55
PRECISION = 0.1


def assess(
    scores: np.ndarray, test: Feedback, conditions: np.ndarray, generators: np.ndarray, by_generator: np.ndarray
) -> dict[str, Any]:
    """Return pair accuracies and rank correlations on held-out clips.

    `conditions` names each clip's prompt and image. `by_generator` is a prediction from the clip's generator alone.
    """

    def correlation(values: np.ndarray, groups: np.ndarray | None = None) -> Interval | None:
        def among(keep: np.ndarray) -> float | None:
            rows = keep & test.rated
            pair = values[rows], test.rating[rows]
            return spearman(*pair) if groups is None else spearman_within(*pair, groups[rows])

        return over_sources(among, test.source, -1)

    # Mining compares clips of one prompt from one generator, which is harder than telling generators apart.
    same_prompt = test.source + "\n" + conditions
    headline, pairs = pair_accuracy(scores, test, same_prompt + "\n" + generators)
    across, pairs_across = pair_accuracy(scores, test, same_prompt)
    return {
        "pair_accuracy": headline,
        "pairs": pairs,
        "pair_accuracy_any_generator": across,
        "pairs_any_generator": pairs_across,
        "spearman": correlation(scores),
        "spearman_within_generator": correlation(scores, generators),
        "spearman_of_generator_alone": correlation(by_generator),
    }


def pair_accuracy(scores: np.ndarray, test: Feedback, groups: np.ndarray) -> tuple[Interval | None, int]:
    """Return the share of pairs within a group that the scores order as people did, and the number of pairs."""
    tally = duels(scores, test, groups)

    def share(keep: np.ndarray) -> float | None:
        right, pairs = tally[keep].sum(axis=0)
        return float(right / pairs) if pairs else None

    interval, pairs = over_sources(share, test.source, 0), int(tally[:, 1].sum())
    if interval and interval["low"] is not None and interval["high"] is not None:
        # A jackknife is sure of itself when a few sources happen to agree, so the pairs' own number sets a limit.
        exact = stats.binomtest(round(tally[:, 0].sum()), pairs).proportion_ci(method="wilson")
        interval["low"], interval["high"] = min(interval["low"], exact.low), max(interval["high"], exact.high)
    return interval, pairs


def answers_wanted(answers: int, accuracy: Interval | None, pairs: int) -> int:
    """Return about how many more answers would pin the accuracy down to within `PRECISION`.

    An interval narrows with the root of the answers. Too few sources for one take at least as many again.
    """
    if accuracy and accuracy["low"] is not None and accuracy["high"] is not None:
        needed = answers * ((accuracy["high"] - accuracy["low"]) / 2 / PRECISION) ** 2
    else:
        needed = max(answers * (1 / PRECISION) ** 2 / max(pairs, answers / 2), 2 * answers)
    return 10 * math.ceil(max(needed - answers, 0) / 10)


def learning_curve(
    training: Feedback, test: Feedback, mismatched: np.ndarray, head: Head | None
) -> list[tuple[int, Interval]]:
    """Return the rated clips and the held-out pair accuracy for no clips, a quarter, half, and all of them (`head`)."""
    if not len(test.source):
        return []
    sources = np.unique(training.source, return_inverse=True)[1]
    parts = [training[sources % every == 0] for every in (4, 2)]
    heads = [(0, None), *((len(part.source), fit_head(part, mismatched)) for part in parts), (len(sources), head)]
    curve = [(count, pair_accuracy(scores_of(fitted, test.evidence), test, test.source)[0]) for count, fitted in heads]
    return [(count, accuracy) for count, accuracy in curve if accuracy]


def warnings_about(dimensions: Mapping[str, Mapping[str, Any]], overall: Mapping[str, Any]) -> list[str]:
    """Return what a user should know before paying for candidates."""
    near_chance, unmeasured = [], []
    for name, results in {**dimensions, **({OVERALL: overall} if overall["answers"] else {})}.items():
        headline = results["pair_accuracy"] or results.get("pair_accuracy_any_generator")
        if headline and (headline["mean"] < NEAR_CHANCE or (headline["low"] is not None and headline["low"] <= 0.5)):
            near_chance.append(f"{name} ({headline['mean']:.0%})")
        # Overall answers vouch for the total, so a dimension that nobody rated is no gap.
        is_wanted = results["training_clips"] or not overall["answers"]
        if is_wanted and (results["pair_accuracy"] is None or results["pair_accuracy"]["low"] is None):
            unmeasured.append(name)
    warnings = []
    if near_chance:
        warnings.append(f"pair accuracy on unseen clips cannot be told from chance for {', '.join(near_chance)}.")
    if unmeasured:
        warnings.append(
            f"too few rated clips share a prompt and a generator to say how well {', '.join(unmeasured)} will "
            "rank candidates."
        )
    return warnings
