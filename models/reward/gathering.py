"""Gathers each dimension's evidence for a set of rated clips."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anialign.dimensions import DIMENSIONS
from anialign.models.parallel import side_by_side
from anialign.models.reward.dimensions import WEIGH
from anialign.models.reward.evidence import Evidence, Observation
from anialign.models.reward.head import EvidenceTable, Gathered
from anialign.models.reward.observer import Observer
from anialign.models.reward.probes import Subject
from anialign.progress import say


def gather(observer: Observer, subjects: Sequence[Subject], trains: Sequence[bool]) -> dict[str, Gathered]:
    training = [subject for subject, used in zip(subjects, trains, strict=True) if used]

    def weigh(number: int) -> tuple[dict[str, Evidence | None], dict[str, Evidence | None], bool]:
        subject, views = subjects[number], {}
        seen = observer.observe(subject.clip, subject.prompt, subject.image)
        if trains[number] and (other := random.Random(number).choice(training)).source != subject.source:
            views = _mismatches(observer, seen, subject, other)
        own = {name: WEIGH[name](seen) for name in DIMENSIONS}
        mismatched = {name: WEIGH[name](view) for name, view in views.items()}
        return own, mismatched, bool(seen.prompt and not seen.prompt["readable"])

    found = side_by_side(weigh, range(len(subjects)), "rated clips")
    unreadable = sum(flag for *_, flag in found)
    if unreadable:
        say(f"The text model cannot read the prompts of {unreadable} clips. Their text ratings are not used.")
    gathered = {}
    for name in DIMENSIONS:
        rows = {number: evidence for number, (own, *_) in enumerate(found) if (evidence := own[name])}
        measures = [evidence.measure for _, mismatched, _ in found if (evidence := mismatched.get(name))]
        gathered[name] = Gathered(np.array(list(rows), int), EvidenceTable.of(list(rows.values())), np.array(measures))
    return gathered


def _mismatches(observer: Observer, seen: Observation, subject: Subject, other: Subject) -> dict[str, Observation]:
    views = {}
    if subject.prompt and other.prompt not in ("", subject.prompt):
        views["text_consistency"] = replace(seen, prompt=observer.read(other.prompt))
    if subject.image and other.image:
        views["image_consistency"] = replace(seen, image=observer.look(other.image))
    return views
