"""Feedback is people's ratings and votes on one dimension, joined with the features of the clips."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from anialign.models.rewards.anime.heads.head import EvidenceTable

# A vote for one clip counts as a lead of one step on a five-step scale.
VOTE_LEAD = 0.25
# Asking more of a spoiled copy costs agreement with people, and catches no more of them.
MOST_FALL = 0.1


@dataclass(frozen=True)
class Copies:
    """This holds spoiled and harmlessly changed copies of clips, a row each, beside the clips as they were."""

    clean: EvidenceTable
    changed: EvidenceTable
    source: np.ndarray
    harmless: np.ndarray

    @classmethod
    def none(cls) -> Copies:
        return cls(EvidenceTable.stacked([]), EvidenceTable.stacked([]), np.zeros(0, str), np.zeros(0, bool))

    def __getitem__(self, keep: np.ndarray) -> Copies:
        return Copies(self.clean[keep], self.changed[keep], self.source[keep], self.harmless[keep])

    @property
    def falls(self) -> np.ndarray:
        """Return how much lower each copy should score: by what the default head takes off, up to `MOST_FALL`."""
        return np.clip(self.clean.cues[:, 0] - self.changed.cues[:, 0], 0, MOST_FALL) * ~self.harmless


@dataclass(frozen=True)
class Feedback:
    """Everything but the votes and the copies has one entry for each row of the evidence."""

    evidence: EvidenceTable
    source: np.ndarray
    rating: np.ndarray
    """The rating is NaN for a clip that was only voted on."""
    votes: np.ndarray
    """Each vote is the left clip's row, the right one's, and 1 if the left won, -1 if it lost, or 0 for a tie."""
    copies: Copies = field(default_factory=Copies.none)

    def __getitem__(self, keep: np.ndarray) -> Feedback:
        """Return the feedback on the rows in the mask `keep`, without the copies of any source that loses all rows."""
        votes = self.votes[keep[self.votes[:, :2]].all(axis=1)]
        renumbered = np.column_stack([(np.cumsum(keep) - 1)[votes[:, :2]], votes[:, 2]])
        copies = self.copies[~np.isin(self.copies.source, np.setdiff1d(self.source, self.source[keep]))]
        return Feedback(self.evidence[keep], self.source[keep], self.rating[keep], renumbered, copies)

    @property
    def rated(self) -> np.ndarray:
        return ~np.isnan(self.rating)

    @property
    def judgements(self) -> int:
        return int(self.rated.sum()) + len(self.votes)

    @cached_property
    def equations(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Return a matrix and a target, such that good scores make `matrix @ scores` close to the target."""
        identity = sparse.eye_array(len(self.source), format="csr")
        # Clips of one source share a liking for their subject, so they are not independent witnesses. Taking part
        # of the source's mean off (a random effect as large as the noise) turns the fit towards their differences.
        _, source, sizes = np.unique(self.source[self.rated], return_inverse=True, return_counts=True)
        members = sparse.csr_array((np.ones(len(source)), (np.arange(len(source)), source)), (len(source), len(sizes)))
        shared = members @ sparse.diags_array((1 - 1 / np.sqrt(1 + sizes)) / sizes) @ members.T
        whitening = sparse.eye_array(len(source)) - shared
        left, right, outcome = self.votes.T
        matrix = sparse.vstack([whitening @ identity[self.rated], identity[left] - identity[right]], format="csr")
        return matrix, np.concatenate([whitening @ self.rating[self.rated], VOTE_LEAD * outcome])


def consensus(clips: np.ndarray, raters: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rated clips, and each one's mean rating once every rater's lenience is taken off.

    Lenience shows only where raters share clips, so one who happened to get the good clips is not marked down.
    """
    names, clip = np.unique(clips, return_inverse=True)
    rater = np.unique(raters, return_inverse=True)[1]
    lenience, means = np.zeros(rater.max(initial=-1) + 1), np.zeros(0)
    for _ in range(200 if len(values) else 0):
        means = np.bincount(clip, values - lenience[rater]) / np.bincount(clip)
        lenience = np.bincount(rater, values - means[clip]) / (np.bincount(rater) + 0.1)
    return names, means
