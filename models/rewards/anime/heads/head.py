"""A dimension's head is a linear map from its evidence to the raters' scale, and with many ratings a small network."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from anialign.io.cache import Arrays
from anialign.models.rewards.anime.dimensions import FEATURES_OF
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.heads.default import default_score

SHARPNESS = 12


@dataclass(frozen=True)
class EvidenceTable:
    """This table holds the evidence for many clips, a row each."""

    cues: np.ndarray
    """The first column is the default head's score, and the cues follow."""
    embedding: np.ndarray
    gate: np.ndarray
    frames: np.ndarray
    """These are the key frames' embeddings in order, as [clip, frame, feature]."""

    @classmethod
    def of(cls, name: str, observation: Observation) -> EvidenceTable | None:
        """Return one clip's table for a dimension or for taste, or None where that does not apply."""
        if not (evidence := FEATURES_OF[name](observation)):
            return None
        cues = [default_score(name, evidence.cues), *evidence.cues.values()] if evidence.cues else [0]
        return cls(
            np.array([cues], float),
            np.array([evidence.embedding], np.float32),
            np.array([evidence.gate], float),
            np.array([observation.clip["summary"]], np.float16),
        )

    @classmethod
    def stacked(cls, tables: Sequence[EvidenceTable]) -> EvidenceTable:
        if not tables:
            return cls(np.zeros((0, 1)), np.zeros((0, 0), np.float32), np.zeros(0), np.zeros((0, 0, 0), np.float16))
        return cls(*map(np.concatenate, zip(*(vars(table).values() for table in tables), strict=True)))

    def __getitem__(self, rows: np.ndarray) -> EvidenceTable:
        return EvidenceTable(*(array[rows] for array in vars(self).values()))

    def __len__(self) -> int:
        return len(self.gate)


@dataclass(frozen=True)
class Head:
    intercept: np.ndarray
    cue_weights: np.ndarray
    embedding_weights: np.ndarray
    reach: np.ndarray
    """These are the least and the most that `learned` gave in training. An unusual clip gets no more."""
    match: np.ndarray
    """This slope and offset turn the first cue into the log odds that the clip belongs with its prompt or image."""
    network: Arrays = field(default_factory=dict)
    """These are the weights of a network over the ordered frames, if the head has one."""

    def learned(self, evidence: EvidenceTable) -> np.ndarray:
        """Return what the embedding and the frames add to each row's score."""
        linear = evidence.embedding @ self.embedding_weights
        if not self.network:
            return linear
        from anialign.models.rewards.anime.heads.sequence import predict

        return linear + predict(self.network, evidence.frames)

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in LINEAR_PARTS} | self.network
        save_file({name: np.array(array, order="C") for name, array in arrays.items()}, path)

    @classmethod
    def load(cls, path: Path) -> Head:
        arrays = load_file(path)
        linear = {name: arrays.pop(name) for name in LINEAR_PARTS}
        return cls(**linear, network=arrays)


LINEAR_PARTS = [part.name for part in fields(Head) if part.name != "network"]


def scores(head: Head | None, evidence: EvidenceTable) -> np.ndarray:
    """Return each row's score from 0 to 1. Without a trained head, the default one's stands."""
    if head is None or not len(evidence):
        return evidence.gate * evidence.cues[:, 0]
    linear = head.intercept + evidence.cues @ head.cue_weights + np.clip(head.learned(evidence), *head.reach)
    # Bends into 0-1 without flattening, so that two very good clips still have an order.
    bent = (np.logaddexp(0, SHARPNESS * linear) - np.logaddexp(0, SHARPNESS * (linear - 1))) / SHARPNESS
    # People rate clips beside their own prompts, so ratings alone never show a head a wrong one.
    belongs = np.minimum(2 * expit(head.match[0] * evidence.cues[:, 1] + head.match[1]), 1)
    return evidence.gate * belongs * bent
