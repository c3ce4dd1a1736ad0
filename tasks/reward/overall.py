"""Overall answers set the reward's weights and its taste, and say how good its total is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from anialign import workspace
from anialign.config.dimensions import OVERALL, TASTE
from anialign.data.records import RatedClip, read_ratings, read_votes
from anialign.io.progress import track
from anialign.models.parallel import batched
from anialign.models.rewards.anime.heads.assessment import answers_wanted, pair_accuracy
from anialign.models.rewards.anime.heads.preference import Preference, fit_preference, taste_copies, with_scores
from anialign.models.rewards.anime.model import AnimeReward
from anialign.models.rewards.base import Take, weighted_mean
from anialign.models.rewards.composite import PLUGIN_BATCH, CompositeReward
from anialign.models.rewards.plugin import PluginReward
from anialign.tasks.runtime.rated_clips import Answers, read_features, subject_of


def learn_overall(
    model: AnimeReward, plugins: Sequence[PluginReward], clips: Sequence[RatedClip], scores: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], np.ndarray]:
    """Give the model and the plug-ins what is learned. Return a report, and each judged clip's unseen total.

    `scores` holds each dimension's score of every clip. A weight of 0 stays 0.
    """
    given = {name: weight for name, weight in CompositeReward(model, plugins).weights.items() if weight}
    weights, votes = np.array(list(given.values())), read_votes(workspace.DATASET, OVERALL)
    rated = {rating.clip for rating in read_ratings(workspace.DATASET, OVERALL)}
    judged = np.array(sorted(rated | {side for vote in votes for side in (vote.left, vote.right)}), int)
    if not len(judged):
        return {"training_clips": 0, "answers": 0, "learned": False, "weights": given}, np.full(len(clips), np.nan)
    look = read_features(TASTE)
    table = _score_table(model, [plugin for plugin in plugins if plugin.name in given], clips, scores, judged, given)
    evidence, copies = with_scores(look.evidence[judged], table, weights), taste_copies(look.copies, weights)
    answers = Answers(clips, OVERALL, replace(look, clips=judged, evidence=evidence, copies=copies))
    training = answers.training()
    preference = fit_preference(training, weights)
    totals = answers.unseen_scores(preference, lambda part: fit_preference(part, weights), Preference.totals)

    learned = dict(zip(given, preference.weights.tolist(), strict=True))
    model.weights = {name: learned.get(name, 0.0) for name in model.weights}
    for plugin in plugins:
        plugin.weights = {plugin.name: learned.get(plugin.name, 0.0)}
    if preference.taste:
        model.heads[TASTE] = preference.taste
        model.weights[TASTE] = learned[TASTE] = preference.taste_weight
    test, numbers = answers.assessed()
    shots = np.array([f"{clips[number].source}\n{clips[number].prompt}" for number in numbers], str)
    accuracy, pairs = pair_accuracy(totals[numbers], test, shots)
    count = len(answers.ratings) + len(votes)
    return {
        "training_clips": len(training.source),
        "answers": count,
        "learned": learned != given,
        "weights": learned,
        "cross_validated": answers.is_cross_validated,
        "pair_accuracy": accuracy,
        "pairs": pairs,
        "pair_accuracy_with_given_weights": pair_accuracy(test.evidence.cues[:, 0], test, shots)[0],
        "answers_wanted": answers_wanted(count, accuracy, pairs),
    }, totals


def _score_table(
    model: AnimeReward,
    plugins: Sequence[PluginReward],
    clips: Sequence[RatedClip],
    scores: Mapping[str, np.ndarray],
    judged: np.ndarray,
    weights: Mapping[str, float],
) -> np.ndarray:
    """Return [judged clip, score that counts], with nothing left empty."""
    subjects = [subject_of(clips[number]) for number in judged]
    takes = [Take(subject.clip, subject.prompt, subject.image, subject.last_image) for subject in subjects]
    outside = {
        plugin.name: [
            judgement.scores[plugin.name]
            for batch in track(batched(takes, PLUGIN_BATCH), plugin.name)
            for judgement in plugin(batch)
        ]
        for plugin in plugins
    }
    rows = []
    for place, number in enumerate(judged):
        row = model.with_stand_ins(
            {name: None if np.isnan(found[number]) else found[number] for name, found in scores.items()}
        )
        row |= {name: column[place] for name, column in outside.items()}
        # A plug-in that does not apply leaves the total as it is.
        total = weighted_mean(row, weights) or 0
        rows.append([total if row[name] is None else row[name] for name in weights])
    return np.array(rows)
