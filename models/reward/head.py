"""A dimension's head: a linear map from its evidence to the raters' scale."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from anialign.cache import Arrays
from anialign.models.reward.evidence import Evidence

SHARPNESS = 12


@dataclass(frozen=True)
class EvidenceTable:
    """Evidence for many clips, a row each."""

    cues: np.ndarray
    """The measure comes first."""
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


@dataclass(frozen=True)
class Head:
    intercept: np.ndarray
    cue_weights: np.ndarray
    embedding_weights: np.ndarray
    reach: np.ndarray
    """The least and the most that the embedding added in training. A strange clip gets no more than that."""
    match: np.ndarray
    """Slope and offset that turn the measure into the log odds that the clip belongs with its prompt or image."""

    def save(self, path: Path) -> None:
        save_file({field.name: np.array(getattr(self, field.name), order="C") for field in fields(self)}, path)

    @classmethod
    def load(cls, path: Path) -> "Head":
        return cls(**load_file(path))


def scores(head: Head | None, evidence: EvidenceTable) -> np.ndarray:
    """0-1. Without a head, the training-free measure stands alone."""
    if head is None or not len(evidence.gate):
        return evidence.gate * evidence.cues[:, 0]
    learned = np.clip(evidence.embedding @ head.embedding_weights, *head.reach)
    linear = head.intercept + evidence.cues @ head.cue_weights + learned
    # Bends into 0-1 without flattening, so that two very good clips still have an order.
    bent = (np.logaddexp(0, SHARPNESS * linear) - np.logaddexp(0, SHARPNESS * (linear - 1))) / SHARPNESS
    # People rate clips beside their own prompts, so ratings alone never show a head a wrong one.
    belongs = np.minimum(2 * expit(head.match[0] * evidence.cues[:, 0] + head.match[1]), 1)
    return evidence.gate * belongs * bent
