"""Stage: fit one dimension's head on the training clips, and measure it on the held-out ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.records import RatedClip, Rating, Vote, read_clips, read_ratings, read_votes
from anialign.io.files import atomic_write, digest, write_json
from anialign.models.rewards.anime.heads.agreement import one_against_the_rest, over_sources, spearman
from anialign.models.rewards.anime.heads.assessment import assess, learning_curve
from anialign.models.rewards.anime.heads.feedback import Feedback, consensus
from anialign.models.rewards.anime.heads.fitting import FEWEST_JUDGEMENTS, fit_head
from anialign.models.rewards.anime.heads.head import FeatureTable, scores
from anialign.tasks.runtime.tracking import log_figures, tracked

MOST_WRONG = 5


def run(settings: Settings, dimension: str) -> None:
    clips = read_clips(workspace.DATASET)
    ratings, votes = read_ratings(workspace.DATASET, dimension), read_votes(workspace.DATASET, dimension)
    features = FeatureTable.from_arrays(load_file(workspace.FEATURES / f"{dimension}.safetensors"))
    (training, training_clips), (test, test_clips) = (
        _feedback(features, clips, ratings, votes, held_out) for held_out in (False, True)
    )
    head = fit_head(training, features.mismatched)
    predicted = scores(head, test.evidence)
    generators = np.array([clip.generator for clip in test_clips], str)
    conditions = np.array([digest(clip.prompt, clip.image_content) for clip in test_clips], str)
    results = {
        "basis": "ratings" if head else "training-free measure",
        "why": None if head else _why_no_head(training.judgements),
        "training_clips": len(training_clips),
        "test_clips": len(test_clips),
        **assess(predicted, test, conditions, generators, _guess_by_generator(training, training_clips, generators)),
        "spearman_of_measure_alone": spearman(scores(None, test.evidence)[test.rated], test.rating[test.rated]),
        "rater_agreement": _rater_agreement(ratings, clips),
        "learning_curve": learning_curve(training, test, features.mismatched, head),
        "most_wrong": _most_wrong(predicted, test, test_clips),
    }
    with atomic_write(workspace.HEADS / dimension) as folder:
        write_json(folder / "results.json", results)
        if head:
            head.save(folder / "head.safetensors")
    with tracked(f"train_reward@{dimension}", settings):
        log_figures(results)


def _feedback(
    features: FeatureTable, clips: Sequence[RatedClip], ratings: Sequence[Rating], votes: Sequence[Vote], held_out: bool
) -> tuple[Feedback, list[RatedClip]]:
    """Return the feedback of one side of the split, and the clip behind each of its rows."""
    usable = {number for number in features.clips.tolist() if (clips[number].split == "test") == held_out}
    means = dict(zip(*consensus(*rating_columns([rating for rating in ratings if rating.clip in usable])), strict=True))
    votes = [vote for vote in votes if {vote.left, vote.right} <= usable]
    numbers = sorted({*means, *(side for vote in votes for side in (vote.left, vote.right))})
    row = {number: place for place, number in enumerate(numbers)}
    feedback = Feedback(
        features.evidence[np.searchsorted(features.clips, numbers)],
        np.array([clips[number].source for number in numbers], str),
        np.array([means.get(number, np.nan) for number in numbers]),
        np.array([(row[vote.left], row[vote.right], vote.outcome) for vote in votes], int).reshape(-1, 3),
    )
    return feedback, [clips[number] for number in numbers]


def rating_columns(ratings: Sequence[Rating]) -> list[np.ndarray]:
    return [np.array([getattr(rating, name) for rating in ratings]) for name in ("clip", "rater", "value")]


def _guess_by_generator(training: Feedback, clips: Sequence[RatedClip], asked: np.ndarray) -> np.ndarray:
    ratings, made_by = (
        training.rating[training.rated],
        np.array([clip.generator for clip in clips], str)[training.rated],
    )
    means = {name: ratings[made_by == name].mean() for name in set(made_by)}
    return np.array([means.get(name, np.mean(list(means.values()) or [0])) for name in asked])


def _rater_agreement(ratings: Sequence[Rating], clips: Sequence[RatedClip]) -> Any:
    columns, sources = rating_columns(ratings), np.array([clips[rating.clip].source for rating in ratings])
    if not ratings:
        return None
    return over_sources(lambda keep: one_against_the_rest(*(column[keep] for column in columns)), sources, -1)


def _most_wrong(predicted: np.ndarray, test: Feedback, clips: Sequence[RatedClip]) -> list[dict[str, Any]]:
    rows = sorted(np.flatnonzero(test.rated).tolist(), key=lambda row: -abs(predicted[row] - test.rating[row]))[
        :MOST_WRONG
    ]
    return [{"clip": clips[row].clip, "rating": test.rating[row], "score": predicted[row]} for row in rows]


def _why_no_head(judgements: int) -> str:
    if judgements >= FEWEST_JUDGEMENTS:
        return "no head beat it in cross-validation"
    return f"{judgements} rated clips or votes, and {FEWEST_JUDGEMENTS} are needed" if judgements else "no ratings"
