"""`anialign run --pilot N`: a few prompts for real, to learn what the whole run would cost and yield."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.splits import SPLITS
from anialign.errors import UserError
from anialign.io.cache import cache_folder
from anialign.io.files import write_json
from anialign.models.algorithms import name_of
from anialign.models.devices import resolve_device
from anialign.models.evaluation.metrics.built_in import BuiltIn
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.parallel import thread_map
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import Group, sample_candidates, score_groups
from anialign.models.sampling.mining import mine_pairs
from anialign.models.sampling.store import SampleStore
from anialign.models.training.distributed import Distributed
from anialign.models.training.finetuning import Finetuning
from anialign.tasks.runtime.inputs import open_store, read_conditions, read_reward, read_shortcuts
from anialign.tasks.runtime.tracking import log_figures, tracked
from anialign.tasks.runtime.workload import TrainingWork, Workload

BETA_FACTORS = (1 / 3, 1, 3)
SWEEP_STEPS = 20


def run(settings: Settings, count: str) -> None:
    conditions = {split: read_conditions(split) for split in SPLITS}
    if not conditions["train"]:
        raise UserError("A pilot needs training prompts. Add some with `anialign dataset add --prompts FILE`.")
    # The same store and seeds as the full run, which will find these clips finished.
    store, reward, shortcuts = open_store(settings), read_reward(), read_shortcuts()
    generator, device = store.generator, resolve_device()
    _ = generator.model.vae
    starting = time.time() - psutil.Process().create_time()
    with tracked("pilot", settings):
        train, validation = (conditions[split][: int(count)] for split in ("train", "validation"))
        # The online algorithm needs no candidates, but they show what its groups would be like.
        paired = settings.changed({"finetune": {"algorithm": "gapo"}})
        candidates = sample_candidates(store, train, validation, paired, shortcuts, lambda: reward)
        if not candidates.groups:
            raise UserError("No group's previews showed a pair. Try more prompts, or set generate.preview=0.")
        pairs, dropped = mine_pairs(score_groups(candidates.groups, store.folder, reward), settings.mine)
        seconds = _unit_seconds(settings, store, reward, candidates.groups)
        algorithm = settings.finetune.algorithm
        usual = Finetuning(generator, algorithm, store.folder, candidates, pairs, reward, shortcuts, settings)
        betas = [usual.tuning.beta * factor for factor in BETA_FACTORS] if usual.tuning.beta else [None]
        sweep = [_trial(usual, beta) for beta in betas] if pairs else []
        seconds |= {"step": min((trial["step_seconds"] for trial in sweep), default=0), "start": starting}
        work = Workload.of({split: len(conditions[split]) for split in SPLITS}, settings, generator, shortcuts)
        report = {
            "prompts": len(train),
            "pairs": len(pairs),
            "dropped": dict(dropped),
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
            "unit_seconds": seconds,
            "projected_seconds": _projected(work, seconds, generator, settings),
            "sweep": sweep,
        }
        write_json(workspace.PILOT_REPORT, report)
        log_figures({key: report[key] for key in ("pairs", "unit_seconds", "projected_seconds")})


def _projected(
    work: Workload, unit: dict[str, float], generator: GeneratorSpec, settings: Settings
) -> dict[str, float]:
    rendered = unit["clip"] * generator.rendering(settings.evaluate.render).passes / generator.sampler.passes
    timed = work.trainings[name_of(settings.finetune.algorithm)]

    def passes(training: TrainingWork) -> float:
        return training.steps * training.step_passes + training.rollout_passes

    trainings = [
        unit["start"]
        + timed.steps * unit["step"] * passes(training) / passes(timed)
        + training.validation_clips * (unit["clip"] + unit["score"])
        for training in work.trainings.values()
    ]
    sampling = work.candidate_passes * unit["pass"] + (work.candidates + work.previews) * unit["decoding"]
    return {
        "generate": unit["start"] + sampling + work.previews * unit["score"] + work.held_out * unit["clip"],
        "score": unit["start"] + work.candidates * unit["score"],
        "finetune": sum(trainings),
        "evaluate": unit["start"]
        + work.test_clips * (rendered + unit["score"] + unit["measure"])
        + work.repeats * rendered,
    }


def _unit_seconds(
    settings: Settings, store: SampleStore, reward: CompositeReward, groups: Sequence[Group]
) -> dict[str, float]:
    """Time repeats, with everything loaded and nothing cached, so that a second pilot says what the first did."""
    preset, built_in, seconds = store.generator.preset, BuiltIn(settings.evaluate.network), {}
    jobs = [(group.prompt, sample) for group in groups for sample in group.samples][
        : 2 * preset.batch if preset.small else 1
    ]
    samples = [sample for _, sample in jobs]

    def timed(work: Callable[..., object], *arguments: Any) -> float:
        start = time.perf_counter()
        work(*arguments)
        return (time.perf_counter() - start) / len(jobs)

    store.set_loras(store.generator.start)
    with _empty_cache() as folder:
        # One unguided step is a pass and a decoding, which tells the two apart.
        barest = store.with_sampler(Shortcuts(1, 0).sampler(store.sampler))
        least, seconds["clip"] = (
            timed(timed_store.sample, samples, "timing", folder) for timed_store in (barest, store)
        )
        seconds["pass"] = max(seconds["clip"] - least, 0) / max(store.sampler.passes - 1, 1)
        seconds["decoding"] = max(least - seconds["pass"], 0)
        takes = [sample.take(prompt, store.folder, folder) for prompt, sample in jobs]
        warming = groups[-1].samples[-1].take(groups[-1].prompt, store.folder)
        _ = reward([warming]), built_in(warming.clip, None)
        seconds["score"] = timed(reward.score, takes, "timing")
        seconds["measure"] = timed(thread_map, lambda take: built_in(take.clip, take.image), takes, "timing")
    return seconds


def _trial(usual: Finetuning, beta: float | None) -> dict[str, Any]:
    """Train for a few steps, and return how that went. With no `beta`, training finds its own."""
    brief = {"beta": beta, "steps": min(SWEEP_STEPS, usual.tuning.steps), "validations": 1, "max_drift": float("inf")}
    finetune = usual.settings.finetune.model_copy(update=brief | {"strength": 1.0})
    trial, times = replace(usual, settings=usual.settings.model_copy(update={"finetune": finetune})), list[float]()
    with tempfile.TemporaryDirectory() as work:
        training = trial.training(Path(work), Distributed(), lambda _: times.append(time.perf_counter()))
        times.append(time.perf_counter())
        history = training.run().history
    last = history[-1] if history else {}
    figures = {key: last.get(key) for key in ("validation_gain", "validation_error", "validation_motion", "drift")}
    step_seconds = float(np.median(np.diff(times)))
    return {"beta": last.get("beta", beta), "steps": len(history), **figures, "step_seconds": step_seconds}


@contextmanager
def _empty_cache() -> Iterator[Path]:
    before = str(cache_folder())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANIALIGN_CACHE"] = folder
        try:
            yield Path(folder)
        finally:
            os.environ["ANIALIGN_CACHE"] = before
