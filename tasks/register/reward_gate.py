"""Tries the workspace's reward, and the registry's champion, on ratings and votes that they have not seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS, JUDGED
from anialign.data.records import RatedClip, read_clips, read_ratings, read_votes
from anialign.errors import UserError
from anialign.io.cache import folder_digest
from anialign.io.images import IMAGE_SUFFIXES
from anialign.models.parallel import thread_map
from anialign.models.rewards.anime.heads.feedback import consensus
from anialign.models.rewards.anime.heads.gate import Pairs, against_champion, against_chance
from anialign.models.rewards.anime.model import AnimeReward
from anialign.models.rewards.base import Scores
from anialign.tasks.runtime.rated_clips import rating_columns, read_features, subject_of
from anialign.workspace.registry import REWARD_NAME, registered_folder

# A champion with other backbones has to look at the clips itself, on a machine that may have no GPU.
MOST_CLIPS_SCORED = 400
# With fewer held-out pairs than this, cross-validated ones join them against chance.
FEWEST_PAIRS = 50


@dataclass(frozen=True)
class Verdict:
    objections: list[str]
    pair_accuracy: float | None = None
    pairs: int = 0


def judge_reward(champion: str | None) -> Verdict:
    """`champion` is the number of the version that the reward has to match, if there is one."""
    reward = AnimeReward.from_folder(workspace.REWARD)
    if reward.ratings == "none":
        return Verdict(["no ratings stand behind it"])
    clips = read_clips(workspace.DATASET)
    numbers, held_out = _judged_pairs(clips, [clip.held_out for clip in clips])
    ours = _scores_from_features(reward, numbers)
    pairs, scores = held_out.scored_by(ours), ours
    if len(pairs) < FEWEST_PAIRS:
        pairs, scores = _cross_validated_pairs(clips)
    objections = against_chance(pairs, scores)
    # The champion may have trained on any other clip.
    if champion and numbers and not objections:
        try:
            rival = AnimeReward.from_folder(registered_folder(f"models:/{REWARD_NAME}/{champion}", "reward"))
            if _feature_key(rival) == _feature_key(reward):
                theirs = _scores_from_features(rival, numbers)
            else:
                theirs = _scores_from_clips(rival, [clips[number] for number in numbers])
            objections = against_champion(held_out.scored_by(ours), ours, theirs)
        except UserError as error:
            objections = [f"it cannot be compared with the present champion ({str(error).rstrip('.')})"]
    return Verdict(objections, pairs.accuracy(scores) if len(pairs) else None, len(pairs))


def _cross_validated_pairs(clips: Sequence[RatedClip]) -> tuple[Pairs, np.ndarray]:
    unseen = load_file(workspace.UNSEEN_SCORES)
    numbers, pairs = _judged_pairs(clips, [True] * len(clips))
    scores = np.column_stack([unseen[column] for column in JUDGED])[numbers]
    return pairs.scored_by(scores), scores


def _judged_pairs(clips: Sequence[RatedClip], chosen: Sequence[bool]) -> tuple[list[int], Pairs]:
    """Return the chosen clips that were judged, by number and with each source's together, and their pairs."""
    ratings, votes = np.full((len(clips), len(JUDGED)), np.nan), []
    for column, name in enumerate(JUDGED):
        given = [rating for rating in read_ratings(workspace.DATASET, name) if chosen[rating.clip]]
        rated, means = consensus(*rating_columns(given))
        ratings[rated.astype(int), column] = means
        votes += [
            (*(vote.left, vote.right)[:: vote.outcome], column)
            for vote in read_votes(workspace.DATASET, name)
            if vote.outcome and chosen[vote.left]
        ]
    judged = {*np.flatnonzero(~np.isnan(ratings).all(axis=1)).tolist(), *(side for vote in votes for side in vote[:2])}
    numbers = sorted(judged, key=lambda number: (clips[number].source, clips[number].content))
    row = {number: place for place, number in enumerate(numbers)}
    duels = np.array([(row[winner], row[loser], column) for winner, loser, column in votes], int)
    return numbers, Pairs.of([clips[number].source for number in numbers], ratings[numbers], duels)


def _feature_key(reward: AnimeReward) -> object:
    return reward.backbones, reward.weight_digests, reward.cast and folder_digest(reward.cast, IMAGE_SUFFIXES)


def _scores_from_features(reward: AnimeReward, numbers: Sequence[int]) -> np.ndarray:
    columns = {}
    for name in reward.weights:
        features = read_features(name)
        columns[name] = dict(zip(features.clips.tolist(), reward.head_scores(name, features.evidence), strict=True))
    return _table(
        [reward.with_total({name: column.get(number) for name, column in columns.items()}) for number in numbers]
    )


def _scores_from_clips(reward: AnimeReward, clips: Sequence[RatedClip]) -> np.ndarray:
    def score(clip: RatedClip) -> Scores:
        subject = subject_of(clip)
        return reward.judge(subject.clip, subject.prompt, subject.image).scores

    table = np.full((len(clips), len(JUDGED)), np.nan)
    table[:MOST_CLIPS_SCORED] = _table(thread_map(score, clips[:MOST_CLIPS_SCORED], "the champion reward"))
    return table


def _table(rows: Sequence[Scores]) -> np.ndarray:
    """Return [clip, judged column]. The total answers for `overall`."""
    return np.array([[row[name] for name in (*DIMENSIONS, "reward")] for row in rows], float).reshape(-1, len(JUDGED))
