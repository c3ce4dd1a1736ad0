"""Active learning offers first the clips that are least like those rated, and the pairs that are closest in reward."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from sklearn.decomposition import PCA

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS
from anialign.data.records import read_clips
from anialign.io.files import read_json
from anialign.io.formats import read_manifest

DIRECTIONS = 64


class Uncertainty:
    """This is a ridge regression's predictive variance over the heads' features. No rating's value enters it."""

    def __init__(self, clips: Sequence[Path]) -> None:
        self.features, self._inverse = _features(clips), np.eye(DIRECTIONS)
        # A clip whose features are not known yet comes first.
        self.values = np.where(self.features.any(axis=1), np.square(self.features).sum(axis=1), np.inf)

    def learn(self, rows: Sequence[int]) -> None:
        """Lower the uncertainty now that the clips in these rows have been rated."""
        if len(rows) == 1:
            direction = self._inverse @ self.features[rows[0]]
            scale = 1 + direction @ self.features[rows[0]]
            self._inverse -= np.outer(direction, direction) / scale
            self.values -= np.square(self.features @ direction) / scale
        elif rows:
            rated = self.features[list(rows)]
            self._inverse = np.linalg.inv(np.linalg.inv(self._inverse) + rated.T @ rated)
            known = ((self.features @ self._inverse) * self.features).sum(axis=1)
            self.values = np.where(np.isinf(self.values), np.inf, known)


def clip_rewards() -> dict[Path, float]:
    """Return the last run's reward of its candidates, and its weighted score of the dataset's clips."""
    rewards: dict[Path, float] = {}
    if all(path.exists() for path in (workspace.UNSEEN_SCORES, workspace.DATASET, workspace.REWARD)):
        unseen, listed = load_file(workspace.UNSEEN_SCORES), read_clips(workspace.DATASET)
        scores = np.ma.masked_invalid([unseen[name] for name in DIMENSIONS])
        # The dataset may have been written again since the reward was.
        if scores.shape[1] == len(listed):
            weights = read_manifest(workspace.REWARD, "reward")["weights"]
            totals = np.ma.average(scores, axis=0, weights=[weights[name] for name in DIMENSIONS]).tolist()
            rewards = {Path(clip.clip): total for clip, total in zip(listed, totals, strict=True) if total is not None}
    for group in read_json(workspace.SCORES)["groups"] if workspace.SCORES.exists() else []:
        for home in (workspace.SAMPLES, workspace.CANDIDATES):
            rewards |= {home / candidate["clip"]: candidate["reward"] for candidate in group["candidates"]}
    return rewards


def _features(clips: Sequence[Path]) -> np.ndarray:
    """Return the principal components of each clip's features, or zeros where they have not been extracted."""
    features, stored = np.zeros((len(clips), DIRECTIONS)), workspace.FEATURES / "appeal.safetensors"
    if stored.exists() and workspace.DATASET.exists():
        arrays, listed = load_file(stored), read_clips(workspace.DATASET)
        # Appeal applies to every clip, and its cues include those of smoothness.
        if len(listed) == len(arrays["clips"]) > 1:
            parts = [
                (block - block.mean(axis=0)) / (block.std(axis=0) + 1e-6) / np.sqrt(block.shape[1])
                for block in (arrays["cues"], arrays["embedding"])
            ]
            count = min(DIRECTIONS, len(listed))
            reduced = PCA(count, random_state=0).fit_transform(np.hstack(parts).astype(np.float32))
            row = {Path(clip.clip): number for number, clip in enumerate(listed)}
            known = [number for number, clip in enumerate(clips) if clip in row]
            features[known, :count] = reduced[[row[clips[number]] for number in known]]
    return features
