"""A rater can rate, duel, pick or compare. Each mode defines the order of its items, and what an answer means."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anialign import workspace
from anialign.annotation.active_learning import Uncertainty, clip_rewards
from anialign.annotation.items import Item, Study, candidate_items, pool_items, study_items
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.columns import KEY_FRAMES
from anialign.data.importing import copy_in
from anialign.data.records import VOTES
from anialign.io.cache import remembered_digest
from anialign.io.files import digest
from anialign.io.video import clip_digest

# Of each so many items that a rater sees, one has been answered by another, which measures their agreement.
REPEAT_EVERY = 5
MOST_RATERS_OF_AN_ITEM = 3
# A take meets so many of the next in order of reward. All the pairs of a large shot would be too many.
NEIGHBOURS = 3


class Mode(ABC):
    wanted: int
    """An item is no longer offered once it has this many answers."""

    def __init__(self, items: Mapping[str, Item]) -> None:
        self.items = dict(sorted(items.items()))

    def urgency(self, counts: np.ndarray, done_by_rater: int) -> np.ndarray:
        """Return each item's priority. `counts` says how many raters have answered it or have it on screen."""
        return -counts

    def learn(self, rows: Sequence[int]) -> None:  # noqa: B027
        """Take note that the items in these rows have had their first answer."""

    @abstractmethod
    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the content to store for an answer. Raise ValueError, KeyError or IndexError for an invalid one."""


class Rate(Mode):
    """A rater scores one clip in each dimension."""

    wanted = MOST_RATERS_OF_AN_ITEM

    def __init__(self, settings: Settings) -> None:
        super().__init__(pool_items(settings))
        self.uncertainty = Uncertainty([item.clips[0] for item in self.items.values()])

    def urgency(self, counts: np.ndarray, done_by_rater: int) -> np.ndarray:
        return _with_repeats(1 - 1 / (1 + np.maximum(self.uncertainty.values, 0)), counts, done_by_rater)

    def learn(self, rows: Sequence[int]) -> None:
        self.uncertainty.learn(rows)

    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        scores = {name: float(value) for name, value in given.items()}
        if not all(name in DIMENSIONS and 0 <= value <= 1 for name, value in scores.items()):
            raise ValueError("a score is off the scale")
        return {"about": dict(item.about), "scores": scores}


class Duel(Mode):
    """A rater names the better of two takes of a shot. The pairs whose rewards are closest come first."""

    wanted = MOST_RATERS_OF_AN_ITEM

    def __init__(self, pool: Iterable[Item], candidates: Iterable[Item]) -> None:
        shots: dict[tuple[str, ...], list[Item]] = {}
        for take in pool:
            if any(shot := tuple(take.about[name] for name in ("group", "prompt", *KEY_FRAMES))):
                shots.setdefault(shot, []).append(take)
        sampled = ([replace(group, clips=[clip]) for clip in group.clips] for group in candidates)
        rewards = clip_rewards()
        pairs = (pair for takes in (*shots.values(), *sampled) for pair in _close_pairs(takes, rewards))
        super().__init__({digest(sorted(map(str, pair.clips))): pair for pair in pairs})
        scores = np.array([[rewards.get(clip, np.nan) for clip in item.clips] for item in self.items.values()])
        # Of a take that it has not scored, the reward knows nothing.
        self.gaps = np.nan_to_num(np.ptp(scores.reshape(-1, 2), axis=1))

    def urgency(self, counts: np.ndarray, done_by_rater: int) -> np.ndarray:
        return _with_repeats(1 - self.gaps, counts, done_by_rater)

    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        return _overall_vote(item, shown[0], shown[1], VOTES[given["vote"]])


class Pick(Mode):
    """A rater names the best and the worst of a prompt's candidates."""

    wanted = 1

    def __init__(self) -> None:
        super().__init__(candidate_items())

    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        best, worst = shown[given["best"]], shown[given["worst"]]
        if best == worst:
            raise ValueError("the best clip cannot be the worst")
        return _overall_vote(item, best, worst, VOTES["left"])


class Compare(Mode):
    """A rater votes in the blind study."""

    def __init__(self, study: Study) -> None:
        super().__init__(study_items(study))
        self.wanted = study.votes

    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        left, right = map(remembered_digest, shown)
        return {"duel": {"left": left, "right": right, "outcome": VOTES[given["vote"]]}}


def read_modes(settings: Settings, study: Study) -> dict[str, Mode]:
    rate, pick = Rate(settings), Pick()
    duel = Duel(rate.items.values(), pick.items.values())
    return {"rate": rate, "duel": duel, "pick": pick, "compare": Compare(study)}


def _with_repeats(doubt: np.ndarray, counts: np.ndarray, done_by_rater: int) -> np.ndarray:
    """Return priorities by the number of answers. `doubt`, from 0 to 1, orders only the items with one count."""
    repeats = done_by_rater % REPEAT_EVERY == REPEAT_EVERY - 1
    return 0.9 * doubt + (counts if repeats else -counts)


def _close_pairs(takes: Sequence[Item], rewards: Mapping[Path, float]) -> Iterator[Item]:
    ranked = sorted(takes, key=lambda take: rewards.get(take.clips[0], 0))
    for place, one in enumerate(ranked):
        for other in ranked[place + 1 : place + 1 + NEIGHBOURS]:
            shared = {name: cell for name, cell in one.about.items() if other.about[name] == cell}
            yield replace(one, clips=one.clips + other.clips, about=shared, raters=frozenset())


def _overall_vote(item: Item, left: Path, right: Path, outcome: int) -> dict[str, Any]:
    """Return a vote's content. A clip from outside `data/` is copied in, and named by its digest too."""
    about, duel = dict(item.about), dict[str, Any](outcome=outcome)
    for side, clip in (("left", left), ("right", right)):
        if clip.is_relative_to(workspace.DATA):
            about[side] = clip.relative_to(workspace.DATA).as_posix()
        else:
            duel[side] = clip_digest(clip)
            about[side] = copy_in(clip, duel[side] + clip.suffix)
    return {"about": about, "duel": duel}
