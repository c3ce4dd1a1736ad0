"""`anialign run --pilot N`: a few prompts for real, to learn what the whole run would cost and yield."""

import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.splits import SPLITS
from anialign.errors import UserError
from anialign.io.files import write_json
from anialign.models.devices import device_name, resolve_device
from anialign.models.sampling.candidates import sample_candidates, score_groups
from anialign.models.sampling.mining import mine_pairs
from anialign.models.training.distributed import Distributed
from anialign.models.training.finetuning import Finetuning
from anialign.tasks.runtime.budget import Planner
from anialign.tasks.runtime.inputs import open_store, read_conditions, read_reward, read_shortcuts
from anialign.tasks.runtime.plan import Pace
from anialign.tasks.runtime.recommendation import recommendation
from anialign.tasks.runtime.timing import clip_seconds
from anialign.tasks.runtime.tracking import log_figures, tracked
from anialign.tasks.runtime.workload import Workload
from anialign.workspace.processes import seconds_since_start

BETA_FACTORS = (1 / 3, 1, 3)
SWEEP_STEPS = 20


def run(settings: Settings, count: str) -> None:
    conditions = {split: read_conditions(split, settings) for split in SPLITS}
    if not conditions["train"]:
        raise UserError("A pilot needs training prompts. Add some with `anialign dataset add --prompts FILE`.")
    # The same store and seeds as the full run, which will find these clips finished.
    store, reward, shortcuts = open_store(settings), read_reward(), read_shortcuts()
    generator, device = store.generator, resolve_device()
    _ = generator.model.vae
    starting = seconds_since_start()
    with tracked("pilot", settings):
        train, validation = (conditions[split][: int(count)] for split in ("train", "validation"))
        # The online algorithm needs no candidates, but they show what its groups would be like.
        paired = settings.changed({"finetune": {"algorithm": "gapo"}})
        candidates = sample_candidates(store, train, validation, paired, shortcuts, lambda: reward)
        if not candidates.groups:
            raise UserError("No group's previews showed a pair. Try more prompts, or set generate.preview=0.")
        pairs, dropped = mine_pairs(score_groups(candidates.groups, store.folder, reward), settings.mine)
        seconds = clip_seconds(settings, store, reward, candidates.groups)
        algorithm = settings.finetune.algorithm
        usual = Finetuning(generator, algorithm, store.folder, candidates, pairs, reward, shortcuts, settings)
        betas = [usual.tuning.beta * factor for factor in BETA_FACTORS] if usual.tuning.beta else [None]
        sweep = [_trial(usual, beta) for beta in betas] if pairs else []
        counts = {split: len(conditions[split]) for split in SPLITS}
        work = Workload.of(counts, settings, generator, shortcuts)
        timed = work.trainings[usual.name]
        step = min((trial["step_seconds"] for trial in sweep), default=0)
        # An online step's time includes its rollouts.
        rollouts = timed.rollout_passes * seconds["sampling_pass"] + timed.rollouts * (
            seconds["decoding"] + seconds["score"]
        )
        pace = Pace(**seconds, training_pass=max(step - rollouts / timed.steps, 0) / timed.step_passes, start=starting)
        report = {
            "prompts": len(train),
            "pairs": len(pairs),
            "dropped": dict(dropped),
            "device": device_name(device),
            "unit_seconds": asdict(pace),
            "projected_seconds": pace.stage_seconds(work),
            "sweep": sweep,
        }
        least = Planner(settings, generator, counts, pace, calibrated=shortcuts).least
        report["recommendation"], report["next_command"] = recommendation(report, counts, least)
        write_json(workspace.PILOT_REPORT, report)
        log_figures({key: report[key] for key in ("pairs", "unit_seconds", "projected_seconds")})


def _trial(usual: Finetuning, beta: float | None) -> dict[str, Any]:
    """Train for a few steps, and return how that went. With no `beta`, training finds its own."""
    brief = {"beta": beta, "steps": min(SWEEP_STEPS, usual.tuning.steps), "validations": 1, "max_drift": float("inf")}
    finetune = usual.settings.finetune.model_copy(update=brief | {"strength": 1.0, "most_hours": None})
    trial, times = replace(usual, settings=usual.settings.model_copy(update={"finetune": finetune})), list[float]()
    with tempfile.TemporaryDirectory() as work:
        training = trial.training(Path(work), Distributed(), lambda _: times.append(time.perf_counter()))
        times.append(time.perf_counter())
        history = training.run().history
    last = history[-1] if history else {}
    figures = {key: last.get(key) for key in ("validation_gain", "validation_error", "validation_motion", "drift")}
    step_seconds = float(np.median(np.diff(times)))
    return {"beta": last.get("beta", beta), "steps": len(history), **figures, "step_seconds": step_seconds}
