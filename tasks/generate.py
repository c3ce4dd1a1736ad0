"""Stage: sample each training prompt's candidates, and the baseline clips that drift is measured on."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from anialign import workspace
from anialign.dataset.records import read_split_prompts
from anialign.files import derived_seed, read_json, written_whole
from anialign.formats import write_manifest
from anialign.models.generator.source import Source, lora_digests
from anialign.models.generator.store import SampleStore
from anialign.progress import say
from anialign.settings import Settings
from anialign.tasks.sampling import Order, requests_for, sampler_used
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    manifest: dict[str, Any] = {"groups": [], "held_out": [], "empty_because": None}
    source = Source(settings.generator, settings.compute)
    with tracked("generate", settings, sampler_used(source.sampler)), written_whole(workspace.CANDIDATES) as folder:
        if read_split_prompts(workspace.DATASET, "train"):
            _warn_of_a_weak_reward()
            store = SampleStore(workspace.SAMPLES, source)
            orders = _orders(settings, source)
            # All conditions first, so that the encoders and the transformer are never in memory together.
            store.encode([request for order in orders.values() for request in order.requests], "prompts")
            manifest |= {name: _groups(store, order, name.replace("_", " "), folder) for name, order in orders.items()}
        else:
            manifest["empty_because"] = "there are no training prompts (add some: anialign dataset add --prompts FILE)"
            say(f"No candidates: {manifest['empty_because']}.")
        write_manifest(folder, "candidates", manifest)
        groups = len(manifest["groups"])
        log_figures({"groups": groups, "candidates": groups * settings.generate.candidates})


def _orders(settings: Settings, source: Source) -> dict[str, Order]:
    """`held_out` measures drift from the base model. `reference` is what a checkpoint has to beat."""
    train, validation = (read_split_prompts(workspace.DATASET, split) for split in ("train", "validation"))
    watched = requests_for(validation[: settings.finetune.validation_prompts], settings.seed, 1)
    # Each round draws fresh noise.
    seed = derived_seed(settings.seed, lora_digests(source.start)) if source.start else settings.seed
    return {
        "held_out": Order(watched, 1),
        "reference": Order(watched, 1, source.start),
        "groups": Order(
            requests_for(train, seed, settings.generate.candidates), settings.generate.candidates, source.start
        ),
    }


def _warn_of_a_weak_reward() -> None:
    """Not a dependency of the stage: candidates are the same whatever the reward."""
    if workspace.REWARD_REPORT.exists():
        for warning in read_json(workspace.REWARD_REPORT)["warnings"]:
            say(f"Before sampling: {warning}")


def _groups(store: SampleStore, order: Order, label: str, out: Path) -> list[dict[str, Any]]:
    samples = store.fetch(order.requests, label, order.adapter)
    for name in {name for sample in samples for name in sample.files}:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(store.folder / name, out / name)
    return [
        {"prompt": order.requests[first].prompt, "candidates": list(map(asdict, samples[first : first + order.each]))}
        for first in range(0, len(samples), order.each)
    ]
