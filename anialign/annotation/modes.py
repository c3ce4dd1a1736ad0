"""A rater can rate, pick or compare. Each mode defines its items, their order, and what an answer means."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from anialign import workspace
from anialign.annotation.active_learning import Uncertainty
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.importing import copy_in
from anialign.data.pool import clips_to_rate
from anialign.data.records import VOTES
from anialign.data.table import Table, read_table
from anialign.errors import UserError
from anialign.io.cache import remembered_digest
from anialign.io.files import digest, read_json
from anialign.io.formats import read_manifest

# Of each so many clips that a rater sees, one has been rated by another.
REPEAT_EVERY = 5
MOST_RATERS_OF_A_CLIP = 3


@dataclass(frozen=True)
class Study:
    variants: tuple[str, str]
    pairs: int
    votes: int


@dataclass(frozen=True)
class Item:
    prompt: str
    image: Path | None
    clips: list[Path]
    about: Mapping[str, str] = field(default_factory=dict)
    raters: frozenset[str] = frozenset()
    """These are the raters who judged the item in an imported table."""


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
    wanted = MOST_RATERS_OF_A_CLIP

    def __init__(self, settings: Settings) -> None:
        home = Table.of(workspace.CLIPS, [])
        raters: dict[Path, set[str]] = {}
        if workspace.RATINGS.exists() and not settings.ratings.simulated:
            for row in read_table(workspace.RATINGS, "clip", settings.tables).rows.itertuples():
                raters.setdefault(home.locate(row.clip), set()).add(row.rater)
        items = {}
        for row in clips_to_rate(settings):
            clip, image = home.locate(row["clip"]), home.locate(row["image"]) if row["image"] else None
            items[digest(clip.as_posix())] = Item(row["prompt"], image, [clip], row, frozenset(raters.get(clip, ())))
        super().__init__(items)
        self.uncertainty = Uncertainty([item.clips[0] for item in self.items.values()])

    def urgency(self, counts: np.ndarray, done_by_rater: int) -> np.ndarray:
        # Scaled to below 1, so that it orders only the clips with one count.
        uncertainty = 0.9 - 0.9 / (1 + np.maximum(self.uncertainty.values, 0))
        repeats = done_by_rater % REPEAT_EVERY == REPEAT_EVERY - 1
        return uncertainty + (np.where(counts > 0, counts, 0) if repeats else -counts)

    def learn(self, rows: Sequence[int]) -> None:
        self.uncertainty.learn(rows)

    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        scores = {name: float(value) for name, value in given.items()}
        if not all(name in DIMENSIONS and 0 <= value <= 1 for name, value in scores.items()):
            raise ValueError("a score is off the scale")
        return {"about": dict(item.about), "scores": scores}


class Pick(Mode):
    wanted = 1

    def __init__(self) -> None:
        folder, items = workspace.CANDIDATES, {}
        for group in read_manifest(folder, "candidates")["groups"] if folder.exists() else []:
            # The store outlives a rerun of the stage, which deletes its output.
            home = workspace.SAMPLES if (workspace.SAMPLES / group["candidates"][0]["clip"]).exists() else folder
            names = [candidate["clip"] for candidate in group["candidates"]]
            # The prompt's own image, and not the fitted one, ties a pick to the prompt's split.
            image = os.path.relpath(group["start_image"], workspace.DATA) if "start_image" in group else ""
            about = {"prompt": group["prompt"], "image": image, "generator": "candidates"}
            fitted = home / group["candidates"][0]["image"]
            items[digest(names)] = Item(group["prompt"], fitted, [home / name for name in names], about)
        super().__init__(items)

    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        best, worst = shown[given["best"]], shown[given["worst"]]
        if best == worst:
            raise ValueError("the best clip cannot be the worst")
        files = {"left": best, "right": worst}
        contents = {name: remembered_digest(path) for name, path in files.items()}
        copies = {name: copy_in(path, contents[name] + path.suffix) for name, path in files.items()}
        return {"about": {**item.about, **copies}, "duel": {**contents, "outcome": 1}}


class Compare(Mode):
    def __init__(self, study: Study) -> None:
        self.wanted, items = study.votes, dict[str, Item]()
        cases = read_json(workspace.TEST_CLIPS) if workspace.TEST_CLIPS.exists() else []
        for name in study.variants:
            if cases and name not in cases[0]["clips"]:
                raise UserError(f"--variants: the evaluation has no {name}, only {', '.join(cases[0]['clips'])}.")
        # Every prompt once before any twice, since the intervals are over prompts.
        takes = sorted(
            (seed, number, pair)
            for number, case in enumerate(cases)
            for seed, pair in enumerate(zip(*(case["clips"][name] for name in study.variants), strict=True))
        )
        for _, number, pair in takes:
            clips = [Path(clip) for clip in pair]
            if len(items) < study.pairs and all(clip.exists() for clip in clips):
                key = digest(sorted(map(remembered_digest, clips)))
                items[key] = Item(cases[number]["prompt"], Path(cases[number]["image"]), clips)
        super().__init__(items)

    def meaning(self, item: Item, shown: Sequence[Path], given: Mapping[str, Any]) -> dict[str, Any]:
        left, right = map(remembered_digest, shown)
        return {"duel": {"left": left, "right": right, "outcome": VOTES[given["vote"]]}}
