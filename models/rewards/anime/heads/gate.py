"""The gate decides whether a reward may become the champion, by how it orders held-out pairs of clips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from anialign.models.rewards.anime.heads.assessment import NEAR_CHANCE

CHAMPION_TOLERANCE = 0.01
# The same chance of a false pass as one end of a 95% interval has.
SIGNIFICANCE, PERMUTATIONS = 0.025, 999
# A rated clip meets this many others of its group, so that the pairs grow no faster than the clips.
MOST_OPPONENTS = 7


@dataclass(frozen=True)
class Pairs:
    """These are pairs of clips that people put in order.

    Scores to test against them have the shape [clip, dimension].
    """

    winner: np.ndarray
    loser: np.ndarray
    dimension: np.ndarray
    groups: np.ndarray
    """For each clip, the number of the group within which it is compared."""

    @classmethod
    def of(cls, sources: Sequence[str], ratings: np.ndarray, votes: np.ndarray) -> Pairs:
        """Return the pairs that ratings and votes put in order.

        `ratings` is [clip, dimension], NaN where not rated. A row of `votes` is winner, loser and dimension.
        """
        _, source, sizes = np.unique(np.array(sources, str), return_inverse=True, return_counts=True)
        # A clip that is alone in its source meets the others that are.
        groups, found = np.where(sizes[source] > 1, source, -1), [votes.reshape(-1, 3)]
        order = np.argsort(groups, kind="stable")
        for dimension, values in enumerate(ratings.T):
            rated = order[~np.isnan(values[order])]
            for offset in range(1, MOST_OPPONENTS + 1):
                for winner, loser in ((rated[:-offset], rated[offset:]), (rated[offset:], rated[:-offset])):
                    won = (groups[winner] == groups[loser]) & (values[winner] > values[loser] + 1e-9)
                    found.append(np.column_stack([winner[won], loser[won], np.full(won.sum(), dimension)]))
        winner, loser, dimensions = np.concatenate(found).astype(int).T
        return cls(winner, loser, dimensions, groups)

    def __len__(self) -> int:
        return len(self.winner)

    def scored_by(self, scores: np.ndarray) -> Pairs:
        """Return the pairs in which both clips have a score."""
        keep = ~np.isnan(self._leads(scores))
        return replace(self, winner=self.winner[keep], loser=self.loser[keep], dimension=self.dimension[keep])

    def accuracy(self, scores: np.ndarray) -> float:
        """Return the share of pairs that the scores order as people did. Equal or missing scores count half."""
        return float((np.sign(np.nan_to_num(self._leads(scores))).mean() + 1) / 2)

    def p_value(self, scores: np.ndarray) -> float:
        """Return how often the scores do as well once they are shuffled among each group's clips.

        Pairs share clips and the dimensions go together, so a binomial test over pairs would be far too sure.
        """
        rng, observed = np.random.default_rng(0), self.accuracy(scores)
        order, shuffled, as_good = np.argsort(self.groups, kind="stable"), np.empty_like(scores), 1
        for _ in range(PERMUTATIONS):
            shuffled[order] = scores[np.lexsort((rng.random(len(scores)), self.groups))]
            as_good += self.accuracy(shuffled) >= observed
        return as_good / (PERMUTATIONS + 1)

    def _leads(self, scores: np.ndarray) -> np.ndarray:
        return scores[self.winner, self.dimension] - scores[self.loser, self.dimension]


def against_chance(pairs: Pairs, scores: np.ndarray) -> list[str]:
    """Return an objection unless the scores order the pairs clearly better than chance."""
    if not len(pairs):
        return ["no two held-out clips were rated differently, so it cannot be told from chance"]
    accuracy = pairs.accuracy(scores)
    if accuracy < NEAR_CHANCE or pairs.p_value(scores) > SIGNIFICANCE:
        return [f"its held-out pair accuracy, {accuracy:.0%} of {len(pairs)} pairs, cannot be told from chance"]
    return []


def against_champion(pairs: Pairs, scores: np.ndarray, champion_scores: np.ndarray) -> list[str]:
    """Return an objection if the champion orders the same pairs better."""
    shared = pairs.scored_by(champion_scores)
    if len(shared) and (accuracy := shared.accuracy(scores)) < shared.accuracy(champion_scores) - CHAMPION_TOLERANCE:
        return [
            f"its held-out pair accuracy is {accuracy:.1%}, and the present champion's is "
            f"{shared.accuracy(champion_scores):.1%} on the same pairs"
        ]
    return []
