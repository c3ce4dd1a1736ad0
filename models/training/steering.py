"""Finds β and the learning rate while training runs, where the settings leave them empty.

What training gains follows its *distance* from the reference far more closely than it follows either value: the mean
squared change in the model's prediction, over the reference's own error. So the rate is steered towards a distance.
Each value follows from the history alone, so a resumed run steers as an unbroken one does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from anialign.models.algorithms.base import Clip
from anialign.models.training.trainer import Metrics, Trainer, rate_share

DISTANCE = 0.2
"""Where training aims to end. It errs on the far side, since validation can then lower the adapter's strength."""
FIRST_RATE, FIRST_BETA = 1e-5, 1000.0
FIRST_MEASUREMENTS, LATER_MEASUREMENTS = (1, 4), 16
MOST_RISE, MOST_FALL = 1.5, 3
"""The most that a later measurement changes the rate by. Distance can soar at a rate little above a safe one."""
# The usual size of the loss's argument, β/2 times the margin. Far below 1 pairs that are already in order keep their
# full pull, and far above it they have none.
SHARPNESS, MARGIN_STEPS = 1.0, 8
MOST_PROBINGS = 6


@dataclass(frozen=True)
class Steering:
    trainer: Trainer
    clips: Sequence[Clip]
    """The clips that distance is measured on."""

    def steer(self, history: Sequence[Metrics]) -> Metrics:
        """Set the trainer's `beta` and peak `learning_rate` for the next step, where left empty, and return those."""
        trainer, values = self.trainer, Metrics()
        if trainer.tuning.beta is None:
            squares = [step.get("squared_margin", 0) for step in history[-MARGIN_STEPS:]]
            trainer.beta = 2 * SHARPNESS / math.sqrt(fmean(squares)) if any(squares) else FIRST_BETA
            values |= {"beta": trainer.beta} if trainer.algorithm.uses_reference else {}
        if trainer.tuning.learning_rate is None:
            values["learning_rate"] = trainer.learning_rate = self._next_rate(history)
        return values

    def measured(self, history: Sequence[Metrics]) -> Metrics:
        """Return the `distance` after the last step, where that is due."""
        step, steps = len(history), self.trainer.tuning.steps
        due = step in (*FIRST_MEASUREMENTS, steps) or step % max(math.ceil(steps / LATER_MEASUREMENTS), 4) == 0
        if self.trainer.tuning.learning_rate is not None or not due:
            return {}
        # A short distance would drown in bf16's rounding, so it is measured at a strength that makes it a long one.
        strength = 1.0 if step == steps else max(self._rate_sum(history, steps) / self._rate_sum(history, step) / 2, 1)
        for _ in range(MOST_PROBINGS):
            distance = self.trainer.distance(self.clips, strength)
            if step == steps or not 0 < distance < DISTANCE / 30:
                break
            strength *= min(math.sqrt(DISTANCE / 4 / distance), 30)
        return {"distance": distance / strength**2}

    def _next_rate(self, history: Sequence[Metrics]) -> float:
        """Return the rate at which the remaining steps would end at the distance."""
        if not history:
            return FIRST_RATE
        step, steps, rate = len(history), self.trainer.tuning.steps, history[-1]["learning_rate"]
        if not history[-1].get("distance"):
            return rate
        # The root of the distance grows about as the sum of the rates does, and faster once the steps line up.
        measured = [
            (self._rate_sum(history, int(one["step"])), math.sqrt(one["distance"]))
            for one in history
            if "distance" in one
        ]
        (spent_before, before), (spent, reached) = [(0.0, 0.0), *measured][-2:]
        slope = max(reached / spent, (reached - before) / (spent - spent_before))
        remaining = sum(rate_share(later, steps) for later in range(step + 1, steps + 1))
        wanted = (math.sqrt(DISTANCE) - reached) / slope / remaining
        return min(max(wanted, rate / MOST_FALL), math.inf if step in FIRST_MEASUREMENTS else MOST_RISE * rate)

    def _rate_sum(self, history: Sequence[Metrics], last: int) -> float:
        """Return the sum of the rates up to step `last`, with the latest rate for the steps to come."""
        return sum(
            history[min(step, len(history)) - 1]["learning_rate"] * rate_share(step, self.trainer.tuning.steps)
            for step in range(1, last + 1)
        )
