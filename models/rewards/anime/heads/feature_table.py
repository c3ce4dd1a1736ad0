"""This module extracts each dimension's features for a set of rated clips."""

import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from anialign.config.dimensions import DIMENSIONS
from anialign.io.progress import say
from anialign.models.rewards.anime.dimensions import FEATURES_OF
from anialign.models.rewards.anime.features.evidence import Evidence, Observation
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.heads.head import EvidenceTable, FeatureTable
from anialign.models.rewards.anime.probes import Subject
from anialign.models.work_queue import ALONE, WorkQueue


def feature_tables(
    extractor: FeatureExtractor, subjects: Sequence[Subject], trains: Sequence[bool], queue: WorkQueue = ALONE
) -> dict[str, FeatureTable]:
    """Return each dimension's table. `trains` flags the clips that are also set against a wrong prompt and image."""
    training = [subject for subject, used in zip(subjects, trains, strict=True) if used]

    def extract(number: int) -> tuple[dict[str, Evidence | None], dict[str, Evidence | None], bool]:
        subject, views = subjects[number], {}
        observation = extractor.observe(subject.clip, subject.prompt, subject.image)
        if trains[number] and (other := random.Random(number).choice(training)).source != subject.source:
            views = _mismatches(extractor, observation, subject, other)
        matched = {name: FEATURES_OF[name](observation) for name in DIMENSIONS}
        mismatched = {name: FEATURES_OF[name](view) for name, view in views.items()}
        return matched, mismatched, bool(observation.prompt and not observation.prompt["readable"])

    found = queue.map(extract, range(len(subjects)), "rated clips")
    unreadable = sum(flag for *_, flag in found)
    if unreadable:
        say(f"The text model cannot read the prompts of {unreadable} clips. Their text ratings are not used.")
    tables = {}
    for name in DIMENSIONS:
        rows = {number: evidence for number, (matched, *_) in enumerate(found) if (evidence := matched[name])}
        measures = [evidence.measure for _, mismatched, _ in found if (evidence := mismatched.get(name))]
        tables[name] = FeatureTable(
            np.array(list(rows), int), EvidenceTable.of(list(rows.values())), np.array(measures)
        )
    return tables


def _mismatches(
    extractor: FeatureExtractor, observation: Observation, subject: Subject, other: Subject
) -> dict[str, Observation]:
    views = {}
    if subject.prompt and other.prompt not in ("", subject.prompt):
        views["text_consistency"] = replace(observation, prompt=extractor.text_features(other.prompt))
    if subject.image and other.image:
        views["image_consistency"] = replace(observation, image=extractor.image_features(other.image))
    return views
