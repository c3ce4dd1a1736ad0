"""`anialign run --budget`: runs the pipeline in parts, and fits each part to the time that is left.

The choices are ordinary settings in params.yaml, so `dvc repro` gives the same run. A ledger says which they are.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from anialign import workspace
from anialign.config.params import values, with_values, write_settings
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import digest, read_json, write_json
from anialign.io.progress import say
from anialign.models.algorithms import ONLINE
from anialign.models.sampling.store import requests_for
from anialign.reports.summary import duration_text
from anialign.tasks.runtime.budget import DEFAULTS, Choices, Planner
from anialign.tasks.runtime.devices import process_count
from anialign.tasks.runtime.inputs import in_drawn_order, open_store, read_conditions
from anialign.tasks.runtime.plan import Plan, calibrated_shortcuts
from anialign.workspace.processes import periodically, seconds_since_start

UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
SECONDS_BETWEEN_ENTRIES = 10
# A part that was mostly cached, or had a stall, says little about the next.
MOST_CORRECTION = 2


@dataclass
class Ledger:
    key: str = ""
    """Names the budget and the user's settings."""
    seconds: float = 0
    spent: float = 0
    chosen: Choices = field(default_factory=dict)
    begun: list[str] = field(default_factory=list)
    """The last stage of each part that has its choices. Choosing again would throw away its unfinished work."""
    finished: bool = False

    @classmethod
    def read(cls) -> Self:
        return cls(**read_json(workspace.BUDGET)) if workspace.BUDGET.exists() else cls()

    def write(self) -> None:
        write_json(workspace.BUDGET, asdict(self))


def budget_seconds(text: str) -> float | None:
    """Return the seconds in a text such as `24h`, or None for `none`."""
    if (text := text.strip().lower()) == "none":
        return None
    if not (match := re.fullmatch(rf"(\d*\.?\d+) ?({'|'.join(UNITS)})", text)) or not float(match[1]):
        raise UserError(f"--budget {text}: give GPU time with its unit, as in 24h, 90m or 2d; or none, for no limit.")
    return float(match[1]) * UNITS[match[2]]


def without_budget(settings: Settings) -> Settings:
    """Take back what the last budget chose. A setting that has another value by now is the user's."""
    present = values(settings)
    ours = [name for name, value in Ledger.read().chosen.items() if present[name] == value]
    return with_values(settings, {name: DEFAULTS[name] for name in ours}, "--budget")


def planner_for(plan: Plan, seconds: float) -> Planner:
    """Return the planner for a run from nothing, or refuse a budget that no verdict fits in."""
    if not plan.prompts["train"]:
        raise UserError("A budget is for fine-tuning, which needs prompts: anialign dataset add --prompts FILE.")
    if not plan.pace:
        raise UserError(f"The pace of {plan.settings.generator.model} is unknown. Measure it with `anialign check`.")
    devices = plan.rehearsal["processes"] if plan.rehearsal else process_count(plan.settings)
    planner = Planner(plan.settings, plan.generator, plan.prompts, plan.pace, devices, plan.calibrated)
    if seconds < planner.least:
        raise UserError(
            f"A budget of {duration_text(seconds)} is too small: the least run that trains and judges takes "
            f"{duration_text(planner.least)}. Raise it, or lower generator.steps, frames, width and height."
        )
    return planner


def fitted(settings: Settings, seconds: float) -> Settings:
    """Return the settings that a run from nothing would begin with, and say what they are."""
    planner = planner_for(Plan(without_budget(settings)), seconds)
    choices = planner.whole_run(seconds)
    say(f"To fit {duration_text(seconds)}: {listed(choices)}.")
    return with_values(planner.settings, choices, "--budget")


class BudgetedRun:
    def __init__(self, settings: Settings, seconds: float, on_workers: bool) -> None:
        """Go on with an unfinished run of the same budget and settings."""
        self.settings, self.ledger, self.correction = without_budget(settings), Ledger.read(), 1.0
        key = digest(seconds, self.settings.model_dump(exclude={"compute"}))
        self.is_repeat = self.ledger.key == key and self.ledger.finished
        if self.ledger.key != key or self.ledger.finished:
            self.ledger = Ledger(key, seconds, chosen=self.ledger.chosen)
        # Time in a queue is free, and cannot be told from work here, so such a run is charged as planned.
        self.is_clocked = not (on_workers or settings.compute.launcher)
        self._spent_before, self._devices = self.ledger.spent, process_count(settings)

    @contextmanager
    def charged(self) -> Iterator[None]:
        """Keep the ledger while the block runs, so that a kill forgets only seconds."""
        try:
            with periodically(self._charge, SECONDS_BETWEEN_ENTRIES):
                yield
            self.ledger.finished = True
        finally:
            self._charge()
        spent, budget = map(duration_text, (self.ledger.spent, self.ledger.seconds))
        say(f"Spent {spent} of the budget of {budget}" + ("." if self.is_clocked else ", by the plan."))

    def run(self, up_to: Callable[[Settings, str | None], object]) -> None:
        """`up_to` runs the pipeline with some settings as far as a stage."""
        whole = planner_for(Plan(self.settings), self.ledger.seconds)

        def part(last: str, choose: Callable[[Planner, float], Choices], *stages: str) -> None:
            planner, is_new = self._updated(whole), last not in self.ledger.begun
            if is_new:
                self._record(last, choose(planner, self._left()))
            before, planned = self._left(), planner.seconds(self.ledger.chosen, *stages)
            if is_new and not self.is_clocked:
                self.ledger.spent += planned
            up_to(self._chosen_settings, None if last == "register" else last)
            if is_new and last == "mine":
                self.correction = min(max((before - self._left()) / planned, 1 / MOST_CORRECTION), MOST_CORRECTION)

        up_to(self._chosen_settings if self.ledger.begun else self.settings, "reward")
        if not self.ledger.begun and (least := self._updated(whole).least) > self._left():
            raise UserError(
                f"The rehearsal and the reward have left {duration_text(max(self._left(), 0))} of the budget, and the "
                f"least run that trains and judges takes {duration_text(least)}. They are kept for a larger budget."
            )
        if whole.seconds(whole.whole_run(self._left()), "calibrate") and "mine" not in self.ledger.begun:
            part("calibrate", Planner.whole_run, "calibrate")
        part("mine", Planner.whole_run, "generate", "score")
        part("finetune", lambda planner, left: planner.training(left, self.ledger.chosen, self._pairs()), "finetune")
        part("register", lambda planner, left: planner.evaluation(left, self.ledger.chosen), "evaluate")

    @property
    def _chosen_settings(self) -> Settings:
        return with_values(self.settings, self.ledger.chosen, "--budget")

    def _record(self, part: str, choices: Choices) -> None:
        self.ledger.chosen = choices
        self.ledger.begun.append(part)
        self.ledger.write()
        write_settings(workspace.PARAMS, self._chosen_settings)
        say(f"{duration_text(max(self._left(), 0))} of the budget is left: {listed(choices)}.")

    def _updated(self, planner: Planner) -> Planner:
        """Return the planner with what the run has learned and made so far."""
        planner = replace(planner, calibrated=calibrated_shortcuts(self.settings))
        return replace(planner, pace=planner.pace.times(self.correction), sampled=self._sampled(planner))

    def _sampled(self, planner: Planner) -> list[int]:
        """Count the candidates that earlier runs have paid for."""
        store, most = open_store(self.settings), 2 * self.settings.generate.candidates
        shortcuts = planner.generator.shortcuts(self.settings.generate, planner.calibrated)
        drafts, start = store.with_sampler(shortcuts.sampler(store.sampler)), store.generator.start
        requests = requests_for(in_drawn_order(read_conditions("train")), self.settings.seed, most)
        finished = list(map(store.finished, drafts.names(requests, start)))
        counts = [sum(finished[first : first + most]) for first in range(0, len(finished), most)]
        # After previews, only a group's best and worst are finished.
        return [self.settings.generate.candidates if count and shortcuts.preview else count for count in counts]

    def _pairs(self) -> int:
        if self.settings.finetune.algorithm == ONLINE:
            return len(read_conditions("train", self._chosen_settings))
        return len(read_json(workspace.PAIRS)["pairs"])

    def _left(self) -> float:
        if self.is_clocked:
            self.ledger.spent = self._spent_before + self._devices * seconds_since_start()
        return self.ledger.seconds - self.ledger.spent

    def _charge(self) -> None:
        self._left()
        # A budget that is refused must leave the ledger of an unfinished run as it is.
        if self.ledger.begun:
            self.ledger.write()


def listed(choices: Choices) -> str:
    limits = [f"{name}={value}" for name, value in choices.items() if value != DEFAULTS[name]]
    return ", ".join(limits) or "your settings stand"
