"""An assignment hands one mode's items to several raters at once, and tracks who has answered what."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from anialign.annotation.modes import Mode
from anialign.data.answers import Answer
from anialign.data.spelling import composed

# An item on someone's screen counts as answered for this long, so that two raters are not given one clip by chance.
HELD_SECONDS = 180
Rater = tuple[str, bool]
"""A rater is a name, and whether its answers are simulated. Simulated answers use up no work meant for people."""


class Assignment:
    def __init__(self, mode: Mode, answers: Iterable[Answer], removed: Collection[str] = ()) -> None:
        """Count the answers so far. What a removed rater has judged is offered to others again."""
        self.mode, self.keys = mode, list(mode.items)
        self.rows = {key: row for row, key in enumerate(self.keys)}
        self.answered: dict[Rater, dict[str, Answer]] = defaultdict(dict)
        """Each rater's answers and skips are in the order that they were given."""
        self.reopened: dict[Rater, dict[str, dict[str, Any]]] = defaultdict(dict)
        """These are the items whose answer or skip was taken back, each with the content that it last had."""
        self.last_content: dict[tuple[Rater, str], dict[str, Any]] = {}
        """This outlives a skip, so that a rating which is taken back and put off still comes back filled."""
        self.held: dict[tuple[Rater, str], float] = {}
        self.imported: dict[str, list[int]] = defaultdict(list)
        people = np.zeros(len(self.keys), int)
        for row, item in enumerate(mode.items.values()):
            for name in item.raters.difference(removed):
                self.imported[name].append(row)
                people[row] += 1
        self.counts = {False: people, True: people.copy()}
        for answer in answers:
            if composed(answer.rater) not in removed:
                self._count(answer)
        mode.learn(np.flatnonzero(people).tolist())

    def offer(self, rater: Rater, on_screen: Collection[str]) -> str | None:
        """Return the key of the next item for a rater, and reserve it. Return None when nothing is left."""
        counts, now = self.counts[rater[1]].copy(), time.monotonic()
        self.held = {
            (who, key): since
            for (who, key), since in self.held.items()
            if now - since < HELD_SECONDS and key in self.rows and (who != rater or key in on_screen)
        }
        np.add.at(counts, np.array([self.rows[key] for who, key in self.held if who[1] == rater[1]], int), 1)
        open_ = self._open(rater)
        open_[[self.rows[key] for key in on_screen if key in self.rows]] = False
        if not open_.any():
            return None
        # One that others hold, and would complete, is left until nothing else is.
        completed = counts >= self.mode.wanted
        urgency = self.mode.urgency(counts, len(self.answered[rater]) + len(on_screen)) - 1e3 * completed
        most_urgent = self.keys[int(np.where(open_, urgency, -np.inf).argmax())]
        key = next((key for key in reversed(self.reopened[rater]) if key not in on_screen), most_urgent)
        self.held[rater, key] = now
        return key

    def note(self, answer: Answer) -> None:
        self.held.pop((_rater_of(answer), answer.item), None)
        self._count(answer)
        if answer.content and answer.item in self.rows and self.counts[answer.simulated][self.rows[answer.item]] == 1:
            self.mode.learn([self.rows[answer.item]])

    def skipped(self, rater: Rater) -> list[str]:
        return [key for key, answer in self.answered[rater].items() if not answer.content]

    def progress(self, rater: Rater) -> dict[str, int]:
        skipped = len(self.skipped(rater))
        return {"done": len(self.answered[rater]) - skipped, "skipped": skipped, "left": int(self._open(rater).sum())}

    def _open(self, rater: Rater) -> np.ndarray:
        open_ = self.counts[rater[1]] < self.mode.wanted
        open_[[self.rows[key] for key in self.answered[rater]] + self.imported.get(rater[0], [])] = False
        open_[[self.rows[key] for key in self.reopened[rater]]] = True
        return open_

    def _count(self, answer: Answer) -> None:
        if answer.item not in self.rows:
            return
        rater = _rater_of(answer)
        before = self.answered[rater].pop(answer.item, None)
        self.counts[answer.simulated][self.rows[answer.item]] += bool(answer.content) - bool(before and before.content)
        if answer.content:
            self.last_content[rater, answer.item] = answer.content
        if answer.content is None:
            self.reopened[rater][answer.item] = self.last_content.get((rater, answer.item), {})
        else:
            self.reopened[rater].pop(answer.item, None)
            self.answered[rater][answer.item] = answer


def _rater_of(answer: Answer) -> Rater:
    return composed(answer.rater), answer.simulated
