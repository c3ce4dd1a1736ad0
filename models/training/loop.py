"""Training from first step to last: data order, checkpoints, the watch on drift, and the choice of a checkpoint."""

import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from anialign.errors import Interrupted
from anialign.files import written_whole
from anialign.models.training.clips import Clip, Pair
from anialign.models.training.step import Metrics, Trainer
from anialign.progress import say, track
from anialign.settings import FinetuneSettings

# Of the reference's motion on the validation prompts. A checkpoint below it loses to any above.
KEPT_MOTION = 0.95


@dataclass(frozen=True)
class Outcome:
    history: list[Metrics]
    """Every step up to the last sound checkpoint."""
    kept: int
    """The step whose weights the adapter now has."""
    stopped: str | None


@dataclass
class Training:
    trainer: Trainer
    pairs: Sequence[Pair]
    held_out: Sequence[Clip]
    checkpoint: Path
    settings: FinetuneSettings
    log: Callable[[Metrics], None] = lambda _: None
    validate: Callable[[int], Metrics] | None = None
    """Gives `validation_gain`, its standard error as `validation_error`, and `validation_motion`."""
    must_improve: bool = False
    """Whether the weights of step 0 stay unless a checkpoint is clearly better."""
    told_to_stop: Callable[[], bool] = lambda: False
    history: list[Metrics] = field(default_factory=list)
    best: tuple[int, list[Tensor]] | None = None

    def run(self) -> Outcome:
        """Goes on from the checkpoint, if there is one, exactly as if there had been no break."""
        if self._restore(self.checkpoint):
            self._restore(self._paused)
        else:
            self.best = (0, self._vectors()) if self.must_improve and self.validate else None
            self._save(self.checkpoint)
        stopped = self._train()
        if stopped:
            self._restore(self.checkpoint)
            if self.history and "validation_gain" not in self.history[-1]:
                self.history[-1] |= self._validated(len(self.history))
        if self.best:
            self._set_vectors(self.best[1])
        return Outcome(self.history, self.best[0] if self.best else len(self.history), stopped)

    def _train(self) -> str | None:
        trainer, last, limit = self.trainer, self.trainer.tuning.steps, self.settings.max_drift
        with trainer.adapter.off(start_too=True):
            base_error = trainer.held_out_error(self.held_out) if self.held_out else None
        count = trainer.tuning.validations
        validations = {math.ceil(last * number / count) for number in range(1, count + 1)}
        for step in track(range(len(self.history) + 1, last + 1), "training steps"):
            metrics = {"step": step, **trainer.step(self._pairs_for(step), step)}
            due = step % self.settings.checkpoint_every == 0 or step == last or step in validations
            if due and base_error:
                metrics["drift"] = trainer.held_out_error(self.held_out) / base_error
            fault = None
            if not all(map(math.isfinite, metrics.values())):
                fault = f"the loss stopped being a number at step {step}"
            elif metrics.get("drift", 1) > limit:
                fault = f"drift reached {metrics['drift']:.2f} at step {step}, past finetune.max_drift ({limit:g})"
            elif step in validations:
                metrics |= self._validated(step)
            self.log(metrics)
            if fault:
                return fault
            self.history.append(metrics)
            if due:
                self._save(self.checkpoint)
            if any(trainer.team.gathered([self.told_to_stop()])):
                # Kept apart: its drift has not been measured, so it is no checkpoint to fall back on.
                self._save(self._paused)
                raise Interrupted(f"Stopped at step {step}. The same command goes on from there.")
        return None

    def _validated(self, step: int) -> Metrics:
        def merit(figures: Metrics) -> tuple[bool, float]:
            gain = figures.get("validation_gain", 0) - figures.get("validation_error", 0)
            return figures.get("validation_motion", 1) >= KEPT_MOTION, gain

        if self.validate is None:
            return {}
        figures = self.validate(step)
        if self.best is None or merit(figures) > merit(self.history[self.best[0] - 1] if self.best[0] else {}):
            self.best = step, self._vectors()
        return figures

    def _pairs_for(self, step: int) -> list[Pair]:
        """Goes through all pairs in a fresh order each epoch."""
        count, size = len(self.pairs), self.trainer.tuning.pairs_per_step
        return [
            self.pairs[np.random.default_rng([self.trainer.seed, epoch]).permutation(count)[place]]
            for epoch, place in (divmod(position, count) for position in range((step - 1) * size, step * size))
        ]

    def _vectors(self) -> list[Tensor]:
        return [vector.detach().to("cpu", copy=True) for vector in self.trainer.adapter.vectors]

    def _set_vectors(self, values: list[Tensor]) -> None:
        for vector, value in zip(self.trainer.adapter.vectors, values, strict=True):
            vector.data.copy_(value)
        self.trainer.adapter.apply()

    @property
    def _paused(self) -> Path:
        return self.checkpoint.with_suffix(".paused")

    def _save(self, path: Path) -> None:
        if self.trainer.team.leads:
            with written_whole(path) as partial, partial.open("wb") as file:
                torch.save((self._vectors(), self.trainer.optimiser.state_dict(), self.history, self.best), file)
            if path != self._paused:
                self._paused.unlink(missing_ok=True)
        self.trainer.team.state.wait_for_everyone()

    def _restore(self, path: Path) -> bool:
        restored = self._load(path)
        # Or the leader could write or delete the file before a slower member had looked for it.
        self.trainer.team.state.wait_for_everyone()
        return restored

    def _load(self, path: Path) -> bool:
        if not path.exists():
            return False
        try:
            # torch.load does not look at the checksums that torch.save writes.
            with zipfile.ZipFile(path) as archive:
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(damaged)
        except (zipfile.BadZipFile, EOFError, OSError):
            say(f"{path} is damaged, and is not used.")
            return False
        vectors, optimiser, self.history, self.best = torch.load(path, map_location="cpu", weights_only=True)
        self._set_vectors(vectors)
        self.trainer.optimiser.load_state_dict(optimiser)
        return True
