"""Chooses the prompts, candidates and steps that fit a number of GPU seconds."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from anialign.config.params import values, with_values
from anialign.config.settings import Settings
from anialign.models.algorithms import steps_for
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.spec import GeneratorSpec
from anialign.tasks.runtime.plan import Pace
from anialign.tasks.runtime.workload import Workload

type Choices = dict[str, Any]
"""Values by the dotted names of settings."""

FEWEST_TRAINING, FEWEST_VALIDATION, FEWEST_CANDIDATES = 4, 4, 2
FEWEST_STEPS = 16
"""With fewer, steering has no time to find a rate, and the verdict would be spent on nothing."""
FEWEST_TO_CHOOSE_ON = 8
"""On fewer validation prompts, the choice of a checkpoint and a strength would follow noise."""
MOST_EXTRA = 2
"""Once every prompt is in, a budget buys up to this multiple of the usual candidates, steps and validation prompts."""
# What lies between the GPU stages (DVC, Prefect, mining, the registry), as so many starts of a stage.
OVERHEADS = {"generate": 2, "finetune": 1, "evaluate": 2}
# The limit on training's hours is for a pace that was misjudged, and should not cut a sound plan short.
SLACK = 1.1
RESERVE = 0.15
"""The share held back in case sampling is slower than rehearsed. What stays buys steps and test prompts."""
DEFAULTS = values(Settings())


@dataclass(frozen=True)
class Planner:
    """All times are in seconds of one device. Settings that are not at their defaults are the user's, and stay."""

    settings: Settings
    generator: GeneratorSpec
    prompts: dict[str, int]
    """The count in each split."""
    pace: Pace
    devices: int = 1
    calibrated: Shortcuts | None = None
    sampled: Sequence[int] = ()
    """The finished candidates of each training prompt, in the order in which prompts are drawn."""

    @property
    def least(self) -> float:
        """The smallest run that can end in a verdict."""
        return self.total(self._at(FEWEST_TRAINING))

    def whole_run(self, seconds: float) -> Choices:
        efforts = range(FEWEST_TRAINING, MOST_EXTRA * max(self.prompts["train"], FEWEST_TRAINING) + 1)
        return _largest(efforts, self._at, lambda choices: self.total(choices) <= (1 - RESERVE) * seconds)

    def training(self, seconds: float, chosen: Choices, pairs: int) -> Choices:
        """Choose the steps again once the pairs are mined, and keep enough for the verdict."""
        after = self.seconds(chosen, "evaluate")

        def with_steps(steps: int) -> Choices:
            return chosen | self._free({"finetune.steps": steps})

        def fits(choices: Choices) -> bool:
            return self.seconds(choices, "finetune") <= seconds - after

        if not fits(with_steps(self._usual_steps(pairs))):
            # A validation on the way costs as much as dozens of steps, and gains less.
            chosen = chosen | self._free({"finetune.validations": 1})
        choices = _largest(range(FEWEST_STEPS, MOST_EXTRA * self._usual_steps(pairs) + 1), with_steps, fits)
        # Steps that the user has set may not fit, and are then cut short.
        allowed = max(seconds - after, self.seconds(chosen | {"finetune.steps": FEWEST_STEPS}, "finetune"))
        # Loading, the last validation and the search for a strength lie outside the limit.
        trainings, clip = self._work(choices).trainings.values(), self.pace.clip(self.generator.sampler.passes)
        outside = sum(self._pace.start + training.closing_clips * (clip + self.pace.score) for training in trainings)
        limit = SLACK * (allowed - outside - OVERHEADS["finetune"] * self._pace.start) / len(trainings)
        return choices | self._free({"finetune.most_hours": float(f"{limit / self.devices / 3600:.3g}")})

    def evaluation(self, seconds: float, chosen: Choices) -> Choices:
        """Spend what is left on test prompts."""
        return _largest(
            range(FEWEST_PROMPTS, max(self.prompts["test"], FEWEST_PROMPTS) + 1),
            lambda count: chosen | self._free({"evaluate.prompts": self._limit(count, "test")}),
            lambda choices: self.seconds(choices, "evaluate") <= seconds,
        )

    def total(self, choices: Choices) -> float:
        return sum(self._stage_seconds(choices).values())

    def seconds(self, choices: Choices, *stages: str) -> float:
        return sum(seconds for stage, seconds in self._stage_seconds(choices).items() if stage in stages)

    def _at(self, effort: int) -> Choices:
        """Return a balanced run for `effort` training prompts. Beyond those that there are, it buys more of each."""
        usual, extra = DEFAULTS["generate.candidates"], max(effort / max(self.prompts["train"], FEWEST_TRAINING), 1)
        # Four candidates give the widest gap for their cost, but too few prompts would teach only those prompts.
        candidates = round(extra * min(FEWEST_CANDIDATES + effort // 8, usual))
        watched = round(extra * min(max(effort // 4, FEWEST_VALIDATION), DEFAULTS["finetune.validation_prompts"]))
        unsearched = {"finetune.validations": 1, "finetune.strength": 1.0} if watched < FEWEST_TO_CHOOSE_ON else {}
        paid = list(takewhile(bool, self.sampled))
        return self._free(
            {
                "generate.prompts": self._limit(max(effort, len(paid)), "train"),
                "generate.candidates": max(candidates, min(paid, default=0)),
                "finetune.validation_prompts": watched,
                "finetune.steps": self._usual_steps(effort),
                "evaluate.prompts": self._limit(max(effort // 2, FEWEST_PROMPTS), "test"),
                **unsearched,
            }
        )

    def _usual_steps(self, examples: int) -> int:
        return steps_for(self.settings.finetune.algorithm, examples, self._pairs_per_step)

    def _limit(self, count: int, split: str) -> int | None:
        return count if count < self.prompts[split] else None

    def _free(self, choices: Mapping[str, Any]) -> Choices:
        present = values(self.settings)
        return {name: value for name, value in choices.items() if present[name] == DEFAULTS[name]}

    def _work(self, choices: Choices) -> Workload:
        settings = with_values(self.settings, choices, "--budget")
        work, count = Workload.of(self.prompts, settings, self.generator, self.calibrated), settings.generate.candidates
        paid = sum(min(finished / count, 1) for finished in self.sampled[: work.groups])
        return work.with_groups_done(paid)

    def _stage_seconds(self, choices: Choices) -> dict[str, float]:
        stages = self._pace.stage_seconds(self._work(choices))
        return {stage: seconds + OVERHEADS.get(stage, 0) * self._pace.start for stage, seconds in stages.items()}

    @property
    def _pairs_per_step(self) -> int:
        return self.settings.finetune.pairs_per_step or self.generator.preset.tuning.pairs_per_step

    @property
    def _pace(self) -> Pace:
        """The pace with idle devices charged: all wait while a stage starts, and some while a step's pairs run out."""
        busy = self._pairs_per_step / (math.ceil(self._pairs_per_step / self.devices) * self.devices)
        return replace(self.pace, start=self.pace.start * self.devices, training_pass=self.pace.training_pass / busy)


def _largest(sizes: range, choices: Callable[[int], Choices], fits: Callable[[Choices], bool]) -> Choices:
    """Return the choices of the largest size that fits, or of the smallest where none does."""
    return choices(sizes[max(bisect_right(sizes, False, key=lambda size: not fits(choices(size))) - 1, 0)])
