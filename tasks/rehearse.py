"""`anialign check`: one prompt, for a few steps at full size, through every GPU stage on every device."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from anialign import workspace
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import write_json
from anialign.io.progress import say
from anialign.models.algorithms import ONLINE
from anialign.models.devices import device_name, resolve_device
from anialign.models.evaluation.contenders import Contenders
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.lora.export import export
from anialign.models.generators.spec import LazyGenerator
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import Candidates, sample_candidates
from anialign.models.sampling.mining import MinedPair
from anialign.models.sampling.store import Condition, SampleStore
from anialign.models.training.distributed import Distributed
from anialign.models.training.finetuning import Finetuning
from anialign.models.training.loop import Outcome
from anialign.tasks.code import reward_settings
from anialign.tasks.runtime.plan import Pace, pace_key
from anialign.tasks.runtime.timing import clip_seconds
from anialign.tasks.runtime.workload import PAIR_PASSES
from anialign.workspace.processes import seconds_since_start

FOLDER = workspace.WORK / "rehearsal"
ADAPTER = FOLDER / "adapter"
# Three sampling steps reach both of two experts. The first training step is not timed.
STEPS, TRAINING_STEPS = 3, 2


def run(settings: Settings) -> None:
    from anialign.data.collection import Collection

    distributed, first = Distributed(), Collection.of_workspace(settings).rows("prompts").iloc[0]
    if distributed.is_main:
        shutil.rmtree(FOLDER, ignore_errors=True)
    distributed.state.wait_for_everyone()
    report = rehearse(settings, Condition(first["prompt"], first["image_path"], first["last_image_path"]), distributed)
    if distributed.is_main:
        write_json(workspace.REHEARSAL, report)
        shutil.rmtree(FOLDER)


def rehearse(settings: Settings, condition: Condition, distributed: Distributed) -> dict[str, Any]:
    """Work in `FOLDER`, and return the pace and the peak memory."""
    brief, folder = _brief(settings, distributed.size), FOLDER / str(distributed.state.process_index)
    conditions, peaks = [condition], dict[str, int]()
    reward = CompositeReward.untrained(reward_settings(settings))
    # Only training shards the weights.
    store = SampleStore(folder, LazyGenerator(brief.generator, brief.compute.model_copy(update={"parallelism": "ddp"})))
    with _stage("sampling", peaks):
        _ = store.generator.model.vae
        start = seconds_since_start()
        candidates = sample_candidates(store, conditions, conditions, brief, Shortcuts(), lambda: reward)
        if not (candidates.groups and candidates.held_out):
            raise UserError(f"{settings.generator.model} sampled NaN. Check its weights and LoRAs.")
        seconds = clip_seconds(settings, store, reward, candidates.groups)
        store.generator.unload()
    with _stage("training", peaks):
        training_pass = _train(brief, settings.finetune.algorithm, folder, candidates, reward, distributed)
    with _stage("evaluation", peaks):
        evaluation = Contenders(store, {"tuned": ADAPTER}, brief).evaluate(conditions, reward, "tuned")
        for name in evaluation.measured.failed_judges:
            raise UserError(f"{name} is set, but does not run: {evaluation.measured.not_run[name]}.")
        export(store.generator, ADAPTER, "comfyui", folder / "export")
    paces, all_peaks = zip(*distributed.all_gather([(seconds | {"training_pass": training_pass}, peaks)]), strict=True)
    # The slowest device sets the pace of training, and the fullest runs out of memory first.
    return {
        "key": pace_key(settings),
        "device": device_name(resolve_device()),
        "processes": distributed.size,
        "pace": asdict(Pace(**{name: max(pace[name] for pace in paces) for name in paces[0]}, start=start)),
        "peak_bytes": {name: max(peak[name] for peak in all_peaks) for name in peaks},
    }


def _brief(settings: Settings, processes: int) -> Settings:
    """Return the settings with few steps, and with all that decides the memory as it is."""
    batch = LazyGenerator(settings.generator).preset.batch
    return settings.changed(
        {
            "generator": {"steps": STEPS},
            "generate": {"candidates": 2 * batch},
            "finetune": {"algorithm": "gapo", "beta": 1000, "learning_rate": 1e-5, "validations": 1}
            | {"most_hours": None}
            | {"steps": TRAINING_STEPS, "pairs_per_step": processes * batch},
            "evaluate": {"samples": 1, "render": {"steps": STEPS}},
        }
    )


def _train(
    settings: Settings,
    algorithm: str,
    folder: Path,
    candidates: Candidates,
    reward: CompositeReward,
    joined: Distributed,
) -> float:
    """Train, validate and save an adapter. Return the seconds of one pass in training."""
    [group], generator = candidates.groups, LazyGenerator(settings.generator, settings.compute)
    won, lost = group.samples[0], group.samples[-1]
    pair = MinedPair(group.prompt, won.condition, won.latents, lost.latents, 1, 0, False)
    # The online algorithm takes no more memory, and its rollouts would spoil the timing.
    trained = "gapo" if algorithm in (ONLINE, "sft") else algorithm
    finetuning = Finetuning(generator, trained, folder, candidates, [pair], reward, Shortcuts(), settings)
    training = finetuning.training(FOLDER / "work", joined)
    for step in range(1, TRAINING_STEPS + 1):
        start = time.perf_counter()
        training.history.append(training.trainer.step(training.batches(step), step))
        seconds = time.perf_counter() - start
    assert training.validate is not None
    training.validate("validation")
    if joined.is_main:
        finetuning.write(training, Outcome(training.history, TRAINING_STEPS, None), ADAPTER)
    joined.state.wait_for_everyone()
    passes = PAIR_PASSES * finetuning.tuning.pairs_per_step / joined.size
    del training
    generator.unload()
    return seconds / passes


@contextmanager
def _stage(name: str, peaks: dict[str, int]) -> Iterator[None]:
    say(f"Rehearsing {name}.")
    if on_gpu := resolve_device().type == "cuda":
        torch.cuda.reset_peak_memory_stats(resolve_device())
    yield
    peaks[name] = torch.cuda.max_memory_reserved(resolve_device()) if on_gpu else 0
