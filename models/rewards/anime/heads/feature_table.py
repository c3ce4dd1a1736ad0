"""This module extracts each dimension's evidence for a set of rated clips, and for copies of some of them."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anialign.config.dimensions import TASTE
from anialign.io.cache import Arrays
from anialign.io.files import derived_seed
from anialign.io.progress import say
from anialign.io.video import clip_digest
from anialign.models.rewards.anime.copies import (
    HARMLESS,
    MUST_NOTICE,
    Subject,
    observe_copies,
    stranger_to,
    training_copies,
)
from anialign.models.rewards.anime.dimensions import FEATURES_OF
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.heads.feedback import Copies
from anialign.models.rewards.anime.heads.head import EvidenceTable
from anialign.models.work_queue import ALONE, WorkQueue

COPIES_OF_A_CLIP, MOST_COPIES_PER_RATED_CLIP = 8, 2
Rows = Mapping[str, EvidenceTable | None]


@dataclass(frozen=True)
class FeatureTable:
    clips: np.ndarray
    """This is the clip behind each row of the evidence. A clip that the dimension does not apply to has no row."""
    evidence: EvidenceTable
    mismatched: np.ndarray
    """This is the first cue of training clips set against another training clip's prompt or image."""
    copies: Copies
    """Their `source` is the number of the clip that was copied."""

    def arrays(self) -> Arrays:
        tables = {"": self.evidence, "clean_": self.copies.clean, "changed_": self.copies.changed}
        arrays = {prefix + name: array for prefix, table in tables.items() for name, array in vars(table).items()}
        copies = {"copied": self.copies.source, "harmless": self.copies.harmless}
        return arrays | copies | {"clips": self.clips, "mismatched": self.mismatched}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> FeatureTable:
        evidence, clean, changed = (
            EvidenceTable(*(arrays[prefix + name] for name in EvidenceTable.__dataclass_fields__))
            for prefix in ("", "clean_", "changed_")
        )
        copies = Copies(clean, changed, arrays["copied"], arrays["harmless"])
        return cls(arrays["clips"], evidence, arrays["mismatched"], copies)


def feature_tables(
    extractor: FeatureExtractor,
    subjects: Sequence[Subject],
    trains: Sequence[bool],
    most_copies: int = 0,
    queue: WorkQueue = ALONE,
) -> dict[str, FeatureTable]:
    """Return a table for each dimension, and for taste.

    `trains` flags the clips that may be copied, and set against a wrong prompt and image.
    """
    training = [subject for subject, used in zip(subjects, trains, strict=True) if used]

    def extract(number: int) -> tuple[Rows, Rows, bool]:
        subject, views = subjects[number], {}
        observation = extractor.observe(subject.clip, subject.prompt, subject.image)
        if trains[number] and (other := random.Random(number).choice(training)).source != subject.source:
            views = _mismatches(extractor, observation, subject, other)
        mismatched = {name: EvidenceTable.of(name, view) for name, view in views.items()}
        return _rows(observation), mismatched, observation.has_unread_prompt

    found = queue.map(extract, range(len(subjects)), "rated clips")
    if unreadable := sum(flag for *_, flag in found):
        say(f"The text model cannot read the prompts of {unreadable} clips. Their text ratings are not used.")
    copied = _to_copy(subjects, trains, min(most_copies, MOST_COPIES_PER_RATED_CLIP * len(training)))

    def copy(turn: int) -> list[tuple[str, Rows]]:
        other = stranger_to([subjects[number] for number in copied], turn)
        copies = observe_copies(extractor, subjects[copied[turn]], other, training_copies(turn, COPIES_OF_A_CLIP))
        return [(kind, _rows(observation)) for kind, observation in copies]

    families = dict(zip(copied, queue.map(copy, range(len(copied)), "spoiled copies"), strict=True))
    tables = {}
    for name in FEATURES_OF:
        rows = {number: row for number, (matched, *_) in enumerate(found) if (row := matched[name])}
        wrong = np.array([row.cues[0, 1] for _, mismatched, _ in found if (row := mismatched.get(name))])
        evidence = EvidenceTable.stacked(list(rows.values()))
        tables[name] = FeatureTable(np.array(list(rows), int), evidence, wrong, _copies(name, families))
    return tables


def _rows(observation: Observation) -> Rows:
    return {name: EvidenceTable.of(name, observation) for name in FEATURES_OF}


def _to_copy(subjects: Sequence[Subject], trains: Sequence[bool], copies: int) -> list[int]:
    """Return the clips to copy. Sources take turns, in an order that new clips hardly disturb."""
    numbers = sorted(np.flatnonzero(trains).tolist(), key=lambda n: derived_seed(clip_digest(subjects[n].clip)))
    turn, taken = {}, dict[str, int]()
    for number in numbers:
        turn[number] = taken[subjects[number].source] = taken.get(subjects[number].source, 0) + 1
    return sorted(numbers, key=turn.__getitem__)[: copies // COPIES_OF_A_CLIP]


def _copies(name: str, families: Mapping[int, Sequence[tuple[str, Rows]]]) -> Copies:
    pairs = [
        (clean, changed, number, kind in HARMLESS)
        for number, ((_, original), *copies) in families.items()
        for kind, copy in copies
        # Taste should move for no kind of damage. A dimension answers only for its own.
        if kind in HARMLESS or name in (TASTE, MUST_NOTICE[kind])
        if (clean := original[name]) and (changed := copy[name])
    ]
    clean_rows, changed_rows, numbers, harmless = zip(*pairs, strict=True) if pairs else [()] * 4
    tables = map(EvidenceTable.stacked, (clean_rows, changed_rows))
    return Copies(next(tables), next(tables), np.array(numbers, int), np.array(harmless, bool))


def _mismatches(
    extractor: FeatureExtractor, observation: Observation, subject: Subject, other: Subject
) -> dict[str, Observation]:
    views = {}
    if subject.prompt and other.prompt not in ("", subject.prompt):
        views["text_consistency"] = replace(observation, prompt=extractor.text_features(other.prompt))
    if subject.image and other.image:
        views["image_consistency"] = replace(observation, image=extractor.image_features(other.image))
    return views
