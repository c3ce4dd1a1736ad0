"""Gathers each dimension's evidence for a set of rated clips."""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from anialign.cache import Arrays
from anialign.dimensions import DIMENSIONS
from anialign.models.reward.dimensions import WEIGH
from anialign.models.reward.evidence import Evidence, Observation
from anialign.models.reward.head import EvidenceTable
from anialign.models.reward.observer import Observer
from anialign.models.reward.probes import Subject
from anialign.progress import say, track


@dataclass(frozen=True)
class Gathered:
    clips: np.ndarray
    """The clip behind each row of the evidence. One that the dimension does not apply to has no row."""
    evidence: EvidenceTable
    mismatched: np.ndarray
    """The measure of training clips set against another training clip's prompt or image."""

    def arrays(self) -> Arrays:
        return {"clips": self.clips, "mismatched": self.mismatched, **asdict(self.evidence)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Gathered":
        evidence = EvidenceTable(arrays["cues"], arrays["embedding"], arrays["gate"])
        return cls(arrays["clips"], evidence, arrays["mismatched"])


def gather(observer: Observer, subjects: Sequence[Subject], trains: Sequence[bool]) -> dict[str, Gathered]:
    rows: dict[str, dict[int, Evidence]] = {name: {} for name in DIMENSIONS}
    mismatched: dict[str, list[float]] = {name: [] for name in DIMENSIONS}
    training, unreadable = [subject for subject, used in zip(subjects, trains, strict=True) if used], 0
    for number, subject in enumerate(track(subjects, "rated clips")):
        seen = observer.observe(subject.clip, subject.prompt, subject.image)
        unreadable += bool(seen.prompt and not seen.prompt["readable"])
        for name in DIMENSIONS:
            if evidence := WEIGH[name](seen):
                rows[name][number] = evidence
        if trains[number] and (other := random.Random(number).choice(training)).source != subject.source:
            for name, view in _mismatches(observer, seen, subject, other).items():
                if evidence := WEIGH[name](view):
                    mismatched[name].append(evidence.measure)
    if unreadable:
        say(f"The text model cannot read the prompts of {unreadable} clips. Their text ratings are not used.")
    return {
        name: Gathered(np.array(list(found), int), EvidenceTable.of(list(found.values())), np.array(mismatched[name]))
        for name, found in rows.items()
    }


def _mismatches(observer: Observer, seen: Observation, subject: Subject, other: Subject) -> dict[str, Observation]:
    views = {}
    if subject.prompt and other.prompt not in ("", subject.prompt):
        views["text_consistency"] = replace(seen, prompt=observer.read(other.prompt))
    if subject.image and other.image:
        views["image_consistency"] = replace(seen, image=observer.look(other.image))
    return views
