"""Stage: fit one dimension's head, and measure it on clips that it has not seen."""

from typing import Any

import numpy as np
from safetensors.numpy import save_file

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.records import read_clips
from anialign.io.files import atomic_write, digest, write_json
from anialign.models.rewards.anime.heads.agreement import one_against_the_rest, over_sources, spearman
from anialign.models.rewards.anime.heads.assessment import assess, learning_curve
from anialign.models.rewards.anime.heads.feedback import Feedback
from anialign.models.rewards.anime.heads.fitting import FEWEST_JUDGEMENTS, fit_head
from anialign.models.rewards.anime.heads.head import Head, scores
from anialign.tasks.runtime.rated_clips import Answers, rating_columns, read_features
from anialign.tasks.runtime.tracking import log_figures, tracked

MOST_WRONG = 5


def run(settings: Settings, dimension: str) -> None:
    clips, features = read_clips(workspace.DATASET), read_features(dimension)
    answers = Answers(clips, dimension, features)
    training = answers.training()
    head = fit_head(training, features.mismatched)
    unseen = answers.unseen_scores(head, lambda part: fit_head(part, features.mismatched), scores)
    test, numbers = answers.assessed()
    predicted, test_clips = unseen[numbers], [clips[number] for number in numbers]
    generators = np.array([clip.generator for clip in test_clips], str)
    conditions = np.array([digest(clip.prompt, clip.image_content) for clip in test_clips], str)
    held_out = answers.feedback(answers.held_out)[0]
    curve = learning_curve(training, held_out, features.mismatched, head)
    results = {
        "basis": "ratings" if head else "training-free measure",
        "why": None if head else _why_no_head(training.judgements),
        "head": _kind(head),
        "training_clips": len(training.source),
        "test_clips": len(held_out.source),
        "cross_validated": answers.is_cross_validated,
        **assess(predicted, test, conditions, generators, _guess_by_generator(answers, numbers)),
        "spearman_of_measure_alone": spearman(scores(None, test.evidence)[test.rated], test.rating[test.rated]),
        "rater_agreement": _rater_agreement(answers),
        "learning_curve": [[count, accuracy["mean"]] for count, accuracy in curve],
        "learning_curve_intervals": [[accuracy["low"], accuracy["high"]] for _, accuracy in curve],
        "most_wrong": _most_wrong(predicted, test, answers, numbers),
    }
    with atomic_write(workspace.HEADS / dimension) as folder:
        write_json(folder / "results.json", results)
        save_file({"scores": unseen}, folder / "unseen.safetensors")
        if head:
            head.save(folder / "head.safetensors")
    with tracked(f"train_reward@{dimension}", settings):
        log_figures(results)


def _kind(head: Head | None) -> str:
    return "default" if head is None else "network" if head.network else "linear"


def _guess_by_generator(answers: Answers, asked: np.ndarray) -> np.ndarray:
    """Return, for each clip asked about, the mean rating of its generator's training clips from other folds."""
    training, numbers = answers.feedback(~answers.held_out)
    generators = np.array([clip.generator for clip in answers.clips], str)
    ratings, numbers = training.rating[training.rated], numbers[training.rated]
    guesses = {}
    for fold, generator in set(zip(answers.folds[asked], generators[asked], strict=True)):
        known = answers.folds[numbers] != fold
        own = known & (generators[numbers] == generator)
        guesses[fold, generator] = ratings[own if own.any() else known].mean() if known.any() else 0
    return np.array([guesses[answers.folds[number], generators[number]] for number in asked])


def _rater_agreement(answers: Answers) -> Any:
    if not answers.ratings:
        return None
    columns = rating_columns(answers.ratings)
    sources = np.array([answers.clips[rating.clip].source for rating in answers.ratings])
    return over_sources(lambda keep: one_against_the_rest(*(column[keep] for column in columns)), sources, -1)


def _most_wrong(predicted: np.ndarray, test: Feedback, answers: Answers, numbers: np.ndarray) -> list[dict[str, Any]]:
    rows = sorted(np.flatnonzero(test.rated).tolist(), key=lambda row: -abs(predicted[row] - test.rating[row]))[
        :MOST_WRONG
    ]
    return [
        {
            "clip": answers.clips[numbers[row]].clip,
            "prompt": answers.clips[numbers[row]].prompt,
            "image": answers.clips[numbers[row]].image,
            "last_image": answers.clips[numbers[row]].last_image,
            "rating": test.rating[row],
            "score": predicted[row],
            # Pairs and no mapping, since raters may be unnamed.
            "given": [[rating.rater, rating.value] for rating in answers.ratings if rating.clip == numbers[row]],
        }
        for row in rows
    ]


def _why_no_head(judgements: int) -> str:
    if judgements >= FEWEST_JUDGEMENTS:
        return "no head beat it in cross-validation"
    return f"{judgements} rated clips or votes, and {FEWEST_JUDGEMENTS} are needed" if judgements else "no ratings"
