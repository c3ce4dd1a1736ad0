"""An assignment hands one mode's items to several raters at once, and tracks who has answered what."""

import random
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np

from anialign.annotation.modes import Mode
from anialign.data.answers import Answer

# An item on someone's screen counts as answered for this long, so that two raters are not given one clip by chance.
HELD_SECONDS = 180
Rater = tuple[str, bool]
"""A rater is a name, and whether its answers are simulated. Simulated answers use up no work meant for people."""


class Assignment:
    def __init__(self, mode: Mode, answers: Iterable[Answer]) -> None:
        self.mode, self.keys = mode, list(mode.items)
        self.rows = {key: row for row, key in enumerate(self.keys)}
        self.answered: dict[Rater, dict[str, bool]] = defaultdict(dict)
        """Each rater's items are in the order of their answers. The value is False for a skip."""
        self.held: dict[tuple[Rater, str], float] = {}
        self.elsewhere: dict[str, list[int]] = defaultdict(list)
        for row, item in enumerate(mode.items.values()):
            for name in item.raters:
                self.elsewhere[name].append(row)
        people = np.array([len(item.raters) for item in mode.items.values()], int)
        self.counts = {False: people, True: people.copy()}
        for answer in answers:
            self._count(answer)
        mode.learn(np.flatnonzero(people).tolist())

    def offer(self, rater: Rater, on_screen: Collection[str]) -> str | None:
        """Return the key of the next item for a rater, and reserve it. Return None when nothing is left."""
        counts, now = self.counts[rater[1]].copy(), time.monotonic()
        self.held = {
            (who, key): since
            for (who, key), since in self.held.items()
            if now - since < HELD_SECONDS and (who != rater or key in on_screen)
        }
        np.add.at(counts, np.array([self.rows[key] for who, key in self.held if who[1] == rater[1]], int), 1)
        open_ = self._open(rater)
        open_[[self.rows[key] for key in on_screen if key in self.rows]] = False
        if not open_.any():
            return None
        # One that others hold, and would complete, is left until nothing else is.
        urgency = self.mode.urgency(counts, len(self.answered[rater]) + len(on_screen)) - 1e3 * (
            counts >= self.mode.wanted
        )
        key = self.keys[int(np.where(open_, urgency, -np.inf).argmax())]
        self.held[rater, key] = now
        return key

    def shown(self, rater: Rater, key: str, secret: str) -> list[Path]:
        """Return the item's clips, in an order that is random but stays the same for a rater, even across a restart."""
        clips = self.mode.items[key].clips
        return random.Random(f"{secret} {rater[0]} {key}").sample(clips, len(clips))

    def note(self, answer: Answer) -> None:
        self.held.pop(((answer.rater, answer.simulated), answer.item), None)
        self._count(answer)
        if answer.content and self.counts[answer.simulated][self.rows[answer.item]] == 1:
            self.mode.learn([self.rows[answer.item]])

    def progress(self, rater: Rater) -> dict[str, int]:
        return {"done": sum(self.answered[rater].values()), "left": int(self._open(rater).sum())}

    def _open(self, rater: Rater) -> np.ndarray:
        open_ = self.counts[rater[1]] < self.mode.wanted
        open_[[self.rows[key] for key in self.answered[rater]] + self.elsewhere.get(rater[0], [])] = False
        return open_

    def _count(self, answer: Answer) -> None:
        if answer.item in self.rows:
            answered = self.answered[answer.rater, answer.simulated]
            self.counts[answer.simulated][self.rows[answer.item]] += bool(answer.content) - answered.pop(
                answer.item, False
            )
            if answer.content is not None:
                answered[answer.item] = bool(answer.content)
