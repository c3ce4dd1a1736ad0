"""A dimension's head is a linear map from its evidence to the raters' scale."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from anialign.io.cache import Arrays
from anialign.models.rewards.anime.features.evidence import Evidence

SHARPNESS = 12


@dataclass(frozen=True)
class EvidenceTable:
    """This table holds the evidence for many clips, a row each."""

    cues: np.ndarray
    """The first column is the measure, and the cues follow."""
    embedding: np.ndarray
    gate: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Evidence]) -> "EvidenceTable":
        if not rows:
            return cls(np.zeros((0, 1)), np.zeros((0, 0), np.float32), np.zeros(0))
        return cls(
            np.array([[row.measure, *row.cues] for row in rows], float),
            np.array([row.embedding for row in rows], np.float32),
            np.array([row.gate for row in rows], float),
        )

    def __getitem__(self, rows: np.ndarray) -> "EvidenceTable":
        return EvidenceTable(self.cues[rows], self.embedding[rows], self.gate[rows])


@dataclass(frozen=True)
class FeatureTable:
    clips: np.ndarray
    """This is the clip behind each row of the evidence. A clip that the dimension does not apply to has no row."""
    evidence: EvidenceTable
    mismatched: np.ndarray
    """This is the measure of training clips set against another training clip's prompt or image."""

    def arrays(self) -> Arrays:
        return {"clips": self.clips, "mismatched": self.mismatched, **asdict(self.evidence)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "FeatureTable":
        evidence = EvidenceTable(arrays["cues"], arrays["embedding"], arrays["gate"])
        return cls(arrays["clips"], evidence, arrays["mismatched"])


@dataclass(frozen=True)
class Head:
    intercept: np.ndarray
    cue_weights: np.ndarray
    embedding_weights: np.ndarray
    reach: np.ndarray
    """These are the least and the most that the embedding added in training. An unusual clip gets no more."""
    match: np.ndarray
    """This slope and offset turn the measure into the log odds that the clip belongs with its prompt or image."""

    def save(self, path: Path) -> None:
        save_file({field.name: np.array(getattr(self, field.name), order="C") for field in fields(self)}, path)

    @classmethod
    def load(cls, path: Path) -> "Head":
        return cls(**load_file(path))


def scores(head: Head | None, evidence: EvidenceTable) -> np.ndarray:
    """Return each row's score from 0 to 1. Without a head, the training-free measure stands alone."""
    if head is None or not len(evidence.gate):
        return evidence.gate * evidence.cues[:, 0]
    learned = np.clip(evidence.embedding @ head.embedding_weights, *head.reach)
    linear = head.intercept + evidence.cues @ head.cue_weights + learned
    # Bends into 0-1 without flattening, so that two very good clips still have an order.
    bent = (np.logaddexp(0, SHARPNESS * linear) - np.logaddexp(0, SHARPNESS * (linear - 1))) / SHARPNESS
    # People rate clips beside their own prompts, so ratings alone never show a head a wrong one.
    belongs = np.minimum(2 * expit(head.match[0] * evidence.cues[:, 0] + head.match[1]), 1)
    return evidence.gate * belongs * bent
