import numpy as np
import pytest

from anialign.models.rewards.anime.heads.gate import Pairs, against_champion, against_chance

NO_VOTES = np.zeros((0, 3), int)


def rated(rng, sources, size):
    """Six dimensions that all follow one quality, as people's ratings nearly do."""
    quality = rng.normal(size=(sources * size, 1))
    ratings = (quality + 0.3 * rng.normal(size=(sources * size, 6))).round()
    return Pairs.of(np.repeat(np.arange(sources), size), ratings, NO_VOTES), quality.repeat(6, axis=1)


@pytest.mark.parametrize(("sources", "size"), [(6, 4), (30, 1), (1, 30)])
def test_a_reward_at_chance_rarely_passes_and_a_good_one_mostly_does(sources, size):
    rng, passes = np.random.default_rng(0), []
    for _ in range(40):
        pairs, quality = rated(rng, sources, size)
        noise = rng.normal(size=(len(quality), 1))
        passes.append([not against_chance(pairs, scores) for scores in (noise + 0 * quality, quality + 0.5 * noise)])
    at_chance, good = np.mean(passes, axis=0)
    assert at_chance <= 0.1
    assert good >= 0.9


def test_pairs_come_from_one_source_and_from_votes():
    ratings = np.array([[1.0], [0.5], [0.5], [0.0], [np.nan], [np.nan]])
    pairs = Pairs.of(list("aaabbb"), ratings, np.array([[5, 4, 0]]))
    assert sorted(zip(pairs.winner.tolist(), pairs.loser.tolist(), strict=True)) == [(0, 1), (0, 2), (5, 4)]
    # Right, a tie, and wrong.
    assert pairs.accuracy(np.array([[3.0], [1], [3], [9], [2], [1]])) == 0.5


def test_a_reward_is_compared_with_the_champion_on_the_pairs_that_both_score():
    pairs, quality = rated(np.random.default_rng(0), 20, 4)
    half_wrong = np.where(np.arange(80)[:, None] < 40, quality, -quality)
    assert against_champion(pairs, half_wrong, quality)
    assert not against_champion(pairs, quality, half_wrong)
    assert not against_champion(pairs, half_wrong, np.where(np.arange(80)[:, None] < 40, quality, np.nan))


def test_with_no_pairs_nothing_passes():
    assert against_chance(Pairs.of([], np.zeros((0, 6)), NO_VOTES), np.zeros((0, 6)))
