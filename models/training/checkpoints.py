"""The saved states of one training run. Each file is named by its step, so an older state never replaces a newer."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from anialign.io.files import atomic_write
from anialign.io.progress import say
from anialign.models.training.trainer import Metrics

CHECKED = ".pt"
"""The suffix of a state whose drift has been measured. Training falls back on it if it diverges."""
PAUSED = ".paused"
"""The suffix of a state between checkpoints, which serves only to resume from."""


class TrainingState(NamedTuple):
    vectors: list[Tensor]
    optimiser: dict[str, Any]
    history: list[Metrics]
    best: tuple[int, list[Tensor]] | None

    @property
    def step(self) -> int:
        return len(self.history)


def save_state(state: TrainingState, folder: Path, suffix: str) -> None:
    """Write the state, and then delete the files that it supersedes."""
    path = folder / f"checkpoint-{state.step:06}{suffix}"
    with atomic_write(path) as partial, partial.open("wb") as file:
        torch.save(tuple(state), file)
    # The checkpoint of step 0 may stand in for a damaged one, beside a paused state that is further.
    paused = _files(folder, PAUSED) if state.step else []
    for superseded in {*_files(folder, suffix), *paused} - {path}:
        superseded.unlink(missing_ok=True)


def furthest_state(folder: Path, suffix: str) -> TrainingState | None:
    """Return the undamaged state with the most steps, among the files with that suffix."""
    return max(filter(None, map(_load, _files(folder, suffix))), key=lambda state: state.step, default=None)


def _files(folder: Path, suffix: str) -> list[Path]:
    return list(folder.glob(f"checkpoint*{suffix}"))


def _load(path: Path) -> TrainingState | None:
    try:
        # torch.load does not look at the checksums that torch.save writes.
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(damaged)
    except zipfile.BadZipFile, EOFError, OSError:
        say(f"{path} is damaged, and is not used.")
        return None
    return TrainingState(*torch.load(path, map_location="cpu", weights_only=True))
