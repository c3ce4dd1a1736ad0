"""Which clips a rating would teach the reward most about: those least like all that have been rated."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from sklearn.decomposition import PCA

from anialign import workspace
from anialign.dataset.records import read_clips

DIRECTIONS = 64


class Doubt:
    """A ridge regression's predictive variance, over the features that the heads see. No rating's value enters it."""

    def __init__(self, clips: Sequence[Path]) -> None:
        self.features, self._inverse = _features(clips), np.eye(DIRECTIONS)
        # A clip whose features are not known yet comes first.
        self.values = np.where(self.features.any(axis=1), np.square(self.features).sum(axis=1), np.inf)

    def learn(self, rows: Sequence[int]) -> None:
        if len(rows) == 1:
            direction = self._inverse @ self.features[rows[0]]
            scale = 1 + direction @ self.features[rows[0]]
            self._inverse -= np.outer(direction, direction) / scale
            self.values -= np.square(self.features @ direction) / scale
        elif rows:
            seen = self.features[list(rows)]
            self._inverse = np.linalg.inv(np.linalg.inv(self._inverse) + seen.T @ seen)
            known = ((self.features @ self._inverse) * self.features).sum(axis=1)
            self.values = np.where(np.isinf(self.values), np.inf, known)


def _features(clips: Sequence[Path]) -> np.ndarray:
    features, stored = np.zeros((len(clips), DIRECTIONS)), workspace.FEATURES / "appeal.safetensors"
    if stored.exists() and workspace.DATASET.exists():
        arrays, listed = load_file(stored), read_clips(workspace.DATASET)
        # Appeal applies to every clip, and its cues include those of smoothness.
        if len(listed) == len(arrays["clips"]) > 1:
            parts = [
                (own - own.mean(axis=0)) / (own.std(axis=0) + 1e-6) / np.sqrt(own.shape[1])
                for own in (arrays["cues"], arrays["embedding"])
            ]
            count = min(DIRECTIONS, len(listed))
            reduced = PCA(count, random_state=0).fit_transform(np.hstack(parts).astype(np.float32))
            row = {Path(clip.clip): number for number, clip in enumerate(listed)}
            known = [number for number, clip in enumerate(clips) if clip in row]
            features[known, :count] = reduced[[row[clips[number]] for number in known]]
    return features
