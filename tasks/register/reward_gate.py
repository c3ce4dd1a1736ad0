"""Tries the workspace's reward, and the registry's champion, on the held-out ratings and votes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS
from anialign.data.records import RatedClip, read_clips, read_ratings, read_votes
from anialign.errors import UserError
from anialign.io.cache import folder_digest
from anialign.io.images import IMAGE_SUFFIXES
from anialign.models.parallel import thread_map
from anialign.models.rewards.anime.heads.feedback import consensus
from anialign.models.rewards.anime.heads.gate import Pairs, against_champion, against_chance
from anialign.models.rewards.anime.heads.head import FeatureTable, scores
from anialign.models.rewards.anime.model import AnimeReward
from anialign.tasks.features import subject_of
from anialign.tasks.train_reward import rating_columns
from anialign.workspace.registry import REWARD_NAME, registered_folder

# A champion with other backbones has to look at the clips itself, on a machine that may have no GPU.
MOST_CLIPS_SCORED = 400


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
    numbers, pairs = _held_out_pairs(clips)
    ours = _scores_from_features(reward, len(clips))[numbers]
    pairs = pairs.scored_by(ours)
    objections = against_chance(pairs, ours)
    if champion and not objections:
        try:
            rival = AnimeReward.from_folder(registered_folder(f"models:/{REWARD_NAME}/{champion}", "reward"))
            if _feature_key(rival) == _feature_key(reward):
                theirs = _scores_from_features(rival, len(clips))[numbers]
            else:
                theirs = _scores_from_clips(rival, [clips[number] for number in numbers])
            objections = against_champion(pairs, ours, theirs)
        except UserError as error:
            objections = [f"it cannot be compared with the present champion ({str(error).rstrip('.')})"]
    return Verdict(objections, pairs.accuracy(ours) if len(pairs) else None, len(pairs))


def _held_out_pairs(clips: Sequence[RatedClip]) -> tuple[list[int], Pairs]:
    """Return the numbers of the judged test clips, with each source's together, and the pairs among them."""
    ratings, votes = np.full((len(clips), len(DIMENSIONS)), np.nan), []
    for column, dimension in enumerate(DIMENSIONS):
        given = [rating for rating in read_ratings(workspace.DATASET, dimension) if clips[rating.clip].split == "test"]
        rated, means = consensus(*rating_columns(given))
        ratings[rated.astype(int), column] = means
        votes += [
            (*(vote.left, vote.right)[:: vote.outcome], column)
            for vote in read_votes(workspace.DATASET, dimension)
            if vote.outcome and clips[vote.left].split == "test"
        ]
    judged = {*np.flatnonzero(~np.isnan(ratings).all(axis=1)).tolist(), *(side for vote in votes for side in vote[:2])}
    numbers = sorted(judged, key=lambda number: (clips[number].source, clips[number].content))
    row = {number: place for place, number in enumerate(numbers)}
    duels = np.array([(row[winner], row[loser], column) for winner, loser, column in votes], int)
    return numbers, Pairs.of([clips[number].source for number in numbers], ratings[numbers], duels)


def _feature_key(reward: AnimeReward) -> object:
    return reward.backbones, reward.weight_digests, reward.cast and folder_digest(reward.cast, IMAGE_SUFFIXES)


def _scores_from_features(reward: AnimeReward, count: int) -> np.ndarray:
    table = np.full((count, len(DIMENSIONS)), np.nan)
    for column, dimension in enumerate(DIMENSIONS):
        features = FeatureTable.from_arrays(load_file(workspace.FEATURES / f"{dimension}.safetensors"))
        table[features.clips.astype(int), column] = scores(reward.heads.get(dimension), features.evidence)
    return table


def _scores_from_clips(reward: AnimeReward, clips: Sequence[RatedClip]) -> np.ndarray:
    def score(clip: RatedClip) -> list[float | None]:
        subject = subject_of(clip)
        found = reward.judge(subject.clip, subject.prompt, subject.image).scores
        return [found[dimension] for dimension in DIMENSIONS]

    table = np.full((len(clips), len(DIMENSIONS)), np.nan)
    table[:MOST_CLIPS_SCORED] = np.array(thread_map(score, clips[:MOST_CLIPS_SCORED], "the champion reward"), float)
    return table
