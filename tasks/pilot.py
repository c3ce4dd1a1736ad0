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
from anialign.cache import cache_folder
from anialign.dataset.records import read_split_prompts
from anialign.dataset.splits import SPLITS
from anialign.errors import UserError
from anialign.files import write_json
from anialign.models.evaluation.built_in import BuiltIn
from anialign.models.generator.adapter import Adapter
from anialign.models.generator.presets import Shortcuts
from anialign.models.generator.source import Source
from anialign.models.generator.store import Sample, SampleStore
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.models.training.loop import Training
from anialign.models.training.step import Trainer
from anialign.models.training.team import Team
from anialign.settings import Settings
from anialign.tasks import finetune, generate, mine, score
from anialign.tasks.sampling import chosen_shortcuts
from anialign.tasks.tracking import log_figures, tracked
from anialign.tasks.validation_clips import validator
from anialign.tasks.workload import Workload

BETA_FACTORS = (1 / 3, 1, 3)
SWEEP_STEPS = 20


def run(settings: Settings, count: str) -> None:
    prompts = {split: read_split_prompts(workspace.DATASET, split) for split in SPLITS}
    if not prompts["train"]:
        raise UserError("A pilot needs training prompts. Add some with `anialign dataset add --prompts FILE`.")
    source, reward = Source(settings.generator, settings.compute), RewardModel.from_folder(workspace.REWARD)
    _ = source.generator.vae
    starting = time.time() - psutil.Process().create_time()
    with tracked("pilot", settings):
        # The same store and seeds as the full run, which will find these finished.
        train, validation = (prompts[split][: int(count)] for split in ("train", "validation"))
        found = generate.sample(
            settings, SampleStore(workspace.SAMPLES, source), chosen_shortcuts(), train, validation, reward
        )
        if not found["groups"]:
            raise UserError("No group's previews showed a pair. Try more prompts, or set generate.preview=0.")
        score.score_groups(found["groups"], workspace.SAMPLES, reward)
        pairs, dropped = mine.pairs_of(found["groups"], [], settings)
        seconds = _unit_seconds(settings, source, reward, found["groups"])
        sweep = list(_sweep(settings, source, pairs, found)) if pairs else []
        seconds |= {"step": min((run["step_seconds"] for run in sweep), default=0), "start": starting}
        work = Workload.of({split: len(own) for split, own in prompts.items()}, settings, source, chosen_shortcuts())
        report = {
            "prompts": len(train),
            "pairs": len(pairs),
            "dropped": dict(dropped),
            "device": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
            "unit_seconds": seconds,
            "projected_seconds": _projected(work, seconds, source, settings),
            "sweep": sweep,
        }
        write_json(workspace.PILOT_REPORT, report)
        log_figures({key: report[key] for key in ("pairs", "unit_seconds", "projected_seconds")})


def _projected(work: Workload, unit: dict[str, float], source: Source, settings: Settings) -> dict[str, float]:
    rendered = unit["clip"] * source.rendering(settings.evaluate.render).passes / source.sampler.passes
    training = work.steps * unit["step"] + work.validation_clips * (unit["clip"] + unit["score"])
    sampling = work.candidate_passes * unit["pass"] + (work.candidates + work.previews) * unit["decoding"]
    return {
        "generate": unit["start"] + sampling + work.previews * unit["score"] + work.held_out * unit["clip"],
        "score": unit["start"] + work.candidates * unit["score"],
        "finetune": work.objectives * (unit["start"] + training),
        "evaluate": unit["start"]
        + work.test_clips * (rendered + unit["score"] + unit["measure"])
        + work.repeats * rendered,
    }


def _unit_seconds(settings: Settings, source: Source, reward: RewardModel, groups: Sequence[Any]) -> dict[str, float]:
    """Timed on repeats, with everything loaded and nothing cached: a second pilot then says what the first did."""
    jobs = [(group["prompt"], each) for group in groups for each in group["candidates"]]
    jobs = jobs[: 2 * source.preset.batch if source.preset.small else 1]
    samples = [Sample(**{key: each[key] for key in Sample.__dataclass_fields__}) for _, each in jobs]
    built_in, seconds = BuiltIn(settings.evaluate.network), {}

    def timed(work: Callable[..., object], *arguments: Any) -> float:
        start = time.perf_counter()
        work(*arguments)
        return (time.perf_counter() - start) / len(jobs)

    store = SampleStore(workspace.SAMPLES, source)
    store.wear(source.start)
    with _empty_cache() as folder:
        # One unguided step is a pass and a decoding, which tells the two apart.
        barest = SampleStore(store.folder, source, Shortcuts(1, 0).sampler(source.sampler))
        least, seconds["clip"] = (timed(each.sample, samples, "timing", folder) for each in (barest, store))
        seconds["pass"] = max(seconds["clip"] - least, 0) / max(source.sampler.passes - 1, 1)
        seconds["decoding"] = max(least - seconds["pass"], 0)
        files = [(folder / each["clip"], prompt, store.folder / each["image"]) for prompt, each in jobs]
        warming = store.folder / groups[-1]["candidates"][-1]["clip"], "to warm up", None
        _ = reward.judge(*warming), built_in(warming[0], None)
        seconds["score"] = timed(side_by_side, lambda job: reward.judge(*job), files, "timing")
        seconds["measure"] = timed(side_by_side, lambda job: built_in(job[0], job[2]), files, "timing")
    return seconds


def _sweep(settings: Settings, source: Source, pairs: list[Any], found: dict[str, Any]) -> Iterator[dict[str, Any]]:
    usual, team = source.tuning(settings.finetune, chosen_shortcuts()), Team()
    trained_on, held_out = finetune.clips_of(pairs, found["held_out"], workspace.SAMPLES)
    for factor in BETA_FACTORS:
        tuning, times = replace(usual, beta=usual.beta * factor, steps=min(SWEEP_STEPS, usual.steps), validations=1), []
        trainer = Trainer(
            Adapter(source.generator, tuning, settings.seed, source.start), "gapo", tuning, settings.seed, team
        )
        with tempfile.TemporaryDirectory() as work:
            validate = validator(source, found["reference"], workspace.SAMPLES, Path(work), team) if held_out else None
            watch = settings.finetune.model_copy(update={"max_drift": float("inf")})
            log = lambda _: times.append(time.perf_counter())  # noqa: E731, B023
            log(None)
            history = Training(trainer, trained_on, held_out, Path(work), watch, log, validate).run().history
        last = history[-1] if history else {}
        figures = {key: last.get(key) for key in ("validation_gain", "validation_error", "validation_motion", "drift")}
        yield {"beta": tuning.beta, "steps": len(history), **figures, "step_seconds": float(np.median(np.diff(times)))}


@contextmanager
def _empty_cache() -> Iterator[Path]:
    before = str(cache_folder())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ANIALIGN_CACHE"] = folder
        try:
            yield Path(folder)
        finally:
            os.environ["ANIALIGN_CACHE"] = before
