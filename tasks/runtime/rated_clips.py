"""The reward's stages read the rated clips here: their features, people's answers, and which of them may train."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from anialign import workspace
from anialign.data.records import FEWEST_TEST_CLIPS, FEWEST_TEST_SOURCES, RatedClip, Rating, read_ratings, read_votes
from anialign.models.rewards.anime.copies import Subject
from anialign.models.rewards.anime.heads.feature_table import FeatureTable
from anialign.models.rewards.anime.heads.feedback import Feedback, consensus
from anialign.models.rewards.anime.heads.fitting import FOLDS
from anialign.models.rewards.anime.heads.head import EvidenceTable


class Answers:
    """These are the ratings and votes in one column, on the clips that have features for it."""

    def __init__(self, clips: Sequence[RatedClip], column: str, features: FeatureTable) -> None:
        self.clips, self.features = clips, features
        self.ratings, self.votes = read_ratings(workspace.DATASET, column), read_votes(workspace.DATASET, column)
        self.sources = np.array([clip.source for clip in clips], str)
        self.held_out = np.array([clip.held_out for clip in clips], bool)
        # The same in every column, so that scores from one fold's heads can be combined without a leak.
        self.folds = np.full(len(clips), -1)
        self.folds[~self.held_out] = np.unique(self.sources[~self.held_out], return_inverse=True)[1] % FOLDS

    def feedback(self, chosen: np.ndarray) -> tuple[Feedback, np.ndarray]:
        """Return the feedback on a mask of clips, and the clip behind each of its rows."""
        usable = set(self.features.clips[chosen[self.features.clips]].tolist())
        ratings = [rating for rating in self.ratings if rating.clip in usable]
        means = dict(zip(*consensus(*rating_columns(ratings)), strict=True))
        votes = [vote for vote in self.votes if {vote.left, vote.right} <= usable]
        numbers = np.array(sorted({*means, *(side for vote in votes for side in (vote.left, vote.right))}), int)
        row = {number: place for place, number in enumerate(numbers.tolist())}
        copies = self.features.copies[chosen[self.features.copies.source]]
        feedback = Feedback(
            self.features.evidence[np.searchsorted(self.features.clips, numbers)],
            self.sources[numbers],
            np.array([means.get(number, np.nan) for number in numbers]),
            np.array([(row[vote.left], row[vote.right], vote.outcome) for vote in votes], int).reshape(-1, 3),
            replace(copies, source=self.sources[copies.source]),
        )
        return feedback, numbers

    def training(self) -> Feedback:
        return self.feedback(~self.held_out)[0]

    @cached_property
    def is_cross_validated(self) -> bool:
        """Whether too few answers are held out to say by themselves how good a head is."""
        sources = self.feedback(self.held_out)[0].source
        return len(sources) < FEWEST_TEST_CLIPS or len(set(sources)) < FEWEST_TEST_SOURCES

    def assessed(self) -> tuple[Feedback, np.ndarray]:
        return self.feedback(self.held_out | self.is_cross_validated)

    def unseen_scores[Model](
        self, final: Model, fit: Callable[[Feedback], Model], score: Callable[[Model, EvidenceTable], np.ndarray]
    ) -> np.ndarray:
        """Return every clip's score, NaN without features. No assessed clip is scored by a model that saw it."""
        found, numbers = np.full(len(self.clips), np.nan), self.features.clips
        found[numbers] = score(final, self.features.evidence)
        for fold in set(self.folds[numbers]) - {-1} if self.is_cross_validated else ():
            model, rows = fit(self.feedback(~self.held_out & (self.folds != fold))[0]), self.folds[numbers] == fold
            found[numbers[rows]] = score(model, self.features.evidence[rows])
        return found


def read_features(name: str) -> FeatureTable:
    return FeatureTable.from_arrays(load_file(workspace.FEATURES / f"{name}.safetensors"))


def rating_columns(ratings: Sequence[Rating]) -> list[np.ndarray]:
    return [np.array([getattr(rating, name) for rating in ratings]) for name in ("clip", "rater", "value")]


def subject_of(clip: RatedClip) -> Subject:
    first, last = (Path(image) if image else None for image in (clip.image, clip.last_image))
    return Subject(Path(clip.clip), clip.prompt, first, clip.source, last)


def workspace_cast() -> Path | None:
    return workspace.CHARACTERS if workspace.CHARACTERS.exists() else None
