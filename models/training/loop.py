"""Training from first step to last: checkpoints, the watch on drift, and the choice of a checkpoint."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock

from torch import Tensor

from anialign.config.settings import FinetuneSettings
from anialign.errors import RunError
from anialign.io.progress import track
from anialign.models.algorithms.base import Clip, Example
from anialign.models.training.checkpoints import CHECKED, PAUSED, TrainingState, furthest_state, save_state
from anialign.models.training.selection import (
    USUAL_STRENGTHS,
    Choice,
    at_strength,
    figures_of,
    merit,
    next_strength,
    strengths_in,
)
from anialign.models.training.steering import Steering
from anialign.models.training.trainer import Metrics, Trainer

# A kill gives no time to save, and 25 steps of a large model take two hours.
SECONDS_BETWEEN_SAVES = 120
UNSOUND = {"validation_motion": 0.0}
"""The figures of weights that have drifted too far to be worth sampling with."""


@dataclass(frozen=True)
class Outcome:
    history: list[Metrics]
    """Every step up to the last sound checkpoint."""
    kept: int
    """The step whose weights the adapter now has."""
    stopped: str | None
    strength: float = 1.0
    """The strength that they are to be saved at."""

    @property
    def figures(self) -> dict[str, float]:
        """The metrics of the kept step at that strength."""
        return dict(figures_of(Choice(self.kept, self.strength), self.history))


@dataclass
class Training:
    trainer: Trainer
    batches: Callable[[int], Sequence[Example]]
    """A function that returns the examples of a step."""
    held_out: Sequence[Clip]
    checkpoints: Path
    settings: FinetuneSettings
    log: Callable[[Metrics], None] = lambda _: None
    validate: Callable[[str], Metrics] | None = None
    """A function that samples the validation prompts into a folder of the given name, and returns their `Figures`."""
    must_improve: bool = False
    """Whether the weights of step 0 stay unless a checkpoint is clearly better."""
    probe_clips: Sequence[Clip] = ()
    """The clips that steering measures on, where there are no held-out ones."""
    history: list[Metrics] = field(default_factory=list)
    best: tuple[int, list[Tensor]] | None = None
    """The best of the checkpoints that were validated at full strength, with its step."""

    def __post_init__(self) -> None:
        self._lock, self._steering = RLock(), Steering(self.trainer, self.held_out or self.probe_clips)
        self._base_error: float | None = None
        # Whether the weights, the optimiser and the history are those of one finished step.
        self._consistent = False
        self._checked_step, self._saved_step, self._saved_at = 0, 0, time.monotonic()

    def run(self) -> Outcome:
        """Train from the furthest saved step, exactly as if there had been no break."""
        self._resume()
        self._consistent = True
        try:
            stopped = self._train()
        except BaseException:
            self.pause()
            raise
        with self._lock:
            self._consistent = False
        if stopped and not self._drifted(self.history[-1]):
            self._fall_back(stopped)
        if not stopped and len(self.history) < self.trainer.tuning.steps:
            stopped = f"step {len(self.history)} used up finetune.most_hours ({self.settings.most_hours:g})"
        choice = self._choose()
        if self.best and choice.step == self.best[0]:
            self._set_vectors(self.best[1])
        return Outcome(self.history, choice.step, stopped, choice.strength)

    def pause(self) -> int:
        """Save the last finished step, and return the step that is saved. Any thread may call this at any time."""
        with self._lock:
            if self._consistent and len(self.history) > self._saved_step:
                self._save(PAUSED)
            return self._saved_step

    def _resume(self) -> None:
        checked, paused = self._furthest(CHECKED), self._furthest(PAUSED)
        if checked:
            self._restore(checked)
        else:
            self.best = (0, self._vectors()) if self.must_improve and self.validate else None
            self._save(CHECKED)
        self._checked_step = len(self.history)
        if paused and paused.step > self._checked_step:
            self._restore(paused)

    def _train(self) -> str | None:
        """Take the remaining steps. Return why training had to stop early, if it did."""
        trainer, last, done = self.trainer, self.trainer.tuning.steps, len(self.history)
        # A pause can come before a step's drift and validation, so a paused step is reviewed again.
        unreviewed = done > self._checked_step
        for metrics in self.history[: done - unreviewed]:
            self.log(metrics)
        with trainer.adapter.off(start_too=True):
            self._base_error = trainer.held_out_error(self.held_out) if self.held_out else None
        if done and (fault := self._drifted(self.history[-1])):
            return fault
        if unreviewed and (fault := self._review()):
            return fault
        began = time.monotonic() - 3600 * self._hours
        for step in track(range(done + 1, last + 1), "training steps", done):
            if self._is_out_of_time:
                break
            steered = self._steering.steer(self.history)
            metrics = {"step": step, **steered, **trainer.backward(self.batches(step), step)}
            if self.settings.most_hours:
                # Every process has to stop at the same step.
                metrics["hours"] = max(trainer.distributed.all_gather([time.monotonic() - began])) / 3600
            with self._lock:
                self._consistent = False
                trainer.update(step)
                self.history.append(metrics)
                self._consistent = True
            if fault := self._review():
                return fault
            if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                self.pause()
        return None

    def _review(self) -> str | None:
        """Log the last step, after any drift, validation and checkpoint that is due. Return its fault, if any."""
        step, tuning = len(self.history), self.trainer.tuning
        self.history[-1] = self.history[-1] | self._steering.measured(self.history)
        metrics, fault = dict(self.history[-1]), None
        validations = {
            math.ceil(tuning.steps * (number + 1) / tuning.validations) for number in range(tuning.validations)
        }
        is_last = step == tuning.steps or self._is_out_of_time
        validated = step in validations or bool(validations and is_last)
        due = step % self.settings.checkpoint_every == 0 or is_last or validated
        if due:
            metrics |= self._drift()
        if not all(map(math.isfinite, metrics.values())):
            fault = f"the loss stopped being a number at step {step}"
        elif fault := self._drifted(metrics):
            # These weights stay where a lower strength can still rescue them.
            if self.validate and tuning.strength is None:
                self.history[-1] = metrics | UNSOUND
        elif validated:
            # Validating takes an hour on a large model, and a kill gives no time to save.
            self.pause()
            metrics |= self._validated(step)
        self.log(metrics)
        if due and not fault:
            with self._lock:
                self.history[-1] = metrics
                self._save(CHECKED)
            self.trainer.distributed.state.wait_for_everyone()
        return fault

    def _fall_back(self, fault: str) -> None:
        """Return to the last checkpoint, and let it compete with those that were validated."""
        if not (checked := self._furthest(CHECKED)):
            raise RunError(f"{self.checkpoints}: {fault}, and no checkpoint is left to fall back on. Run it again.")
        self._restore(checked)
        if self.history and "validation_gain" not in self.history[-1] and (figures := self._validated(checked.step)):
            self.history[-1] |= figures
            self.log({"step": checked.step, **figures})

    def _validated(self, step: int) -> Metrics:
        if self.validate is None:
            return {}
        figures = self.validate(str(step))
        if self.best is None or merit(figures) > merit(figures_of(Choice(self.best[0]), self.history)):
            self.best = step, self._vectors()
        return figures

    def _choose(self) -> Choice:
        """Return the better of the best checkpoint, and the last one at its best strength."""
        step, strength = len(self.history), self.trainer.tuning.strength
        if strength is not None or self.validate is None or not step:
            kept = self.best[0] if self.best else step
            if kept and strength not in (None, 1):
                self._set_vectors(self.best[1] if self.best else self._vectors())
                with self.trainer.adapter.at(strength):
                    self.history[kept - 1] |= at_strength(strength, self._drift())
            return Choice(kept, strength if kept and strength else 1)
        while (strength := next_strength(tried := strengths_in(self.history[-1]))) and self._may_try_more(tried):
            with self.trainer.adapter.at(strength):
                figures = self._drift()
                figures |= UNSOUND if self._drifted(figures) else self.validate(f"{step}-{strength:g}")
            self.history[-1] |= at_strength(strength, figures)
            self._save(CHECKED)
            self.log({"step": step, **at_strength(strength, figures)})
        choices = [Choice(step, strength) for strength, figures in tried.items() if not self._drifted(figures)]
        earlier = [Choice(self.best[0])] if self.best else []
        return max(
            earlier + choices or [Choice(step, min(tried))], key=lambda one: merit(figures_of(one, self.history))
        )

    def _may_try_more(self, tried: dict[float, dict[str, float]]) -> bool:
        """With a limit on its hours, training tries only the strengths that were planned for, once one is sound."""
        is_over = bool(self.settings.most_hours) and len(tried) > USUAL_STRENGTHS
        return not is_over or all(map(self._drifted, tried.values()))

    @property
    def _hours(self) -> float:
        return self.history[-1].get("hours", 0) if self.history else 0

    @property
    def _is_out_of_time(self) -> bool:
        return self._hours >= (self.settings.most_hours or math.inf)

    def _drifted(self, metrics: Metrics) -> str | None:
        """Return why training has to stop, if the metrics' drift is past the limit."""
        if (drift := metrics.get("drift", 1)) <= (limit := self.settings.max_drift):
            return None
        return f"drift reached {drift:.2f} at step {len(self.history)}, past finetune.max_drift ({limit:g})"

    def _drift(self) -> Metrics:
        return {"drift": self.trainer.held_out_error(self.held_out) / self._base_error} if self._base_error else {}

    def _vectors(self) -> list[Tensor]:
        return [vector.detach().to("cpu", copy=True) for vector in self.trainer.adapter.vectors]

    def _set_vectors(self, values: list[Tensor]) -> None:
        for vector, value in zip(self.trainer.adapter.vectors, values, strict=True):
            vector.data.copy_(value)
        self.trainer.adapter.apply()

    def _save(self, suffix: str) -> None:
        if self.trainer.distributed.is_main:
            state = TrainingState(self._vectors(), self.trainer.optimiser.state_dict(), self.history, self.best)
            save_state(state, self.checkpoints, suffix)
        self._saved_step, self._saved_at = len(self.history), time.monotonic()

    def _furthest(self, suffix: str) -> TrainingState | None:
        state = furthest_state(self.checkpoints, suffix)
        # Or the main process could write or delete a file before a slower one had looked for it.
        self.trainer.distributed.state.wait_for_everyone()
        return state

    def _restore(self, state: TrainingState) -> None:
        self._set_vectors(state.vectors)
        self.trainer.optimiser.load_state_dict(state.optimiser)
        self.history, self.best, self._saved_step = state.history, state.best, state.step
