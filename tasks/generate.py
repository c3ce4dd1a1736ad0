"""Stage: sample each training prompt's candidates, and the baseline clips that drift is measured on."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.files import read_json, written_whole
from anialign.formats import write_manifest
from anialign.models.generator.presets import sampler_for
from anialign.models.generator.store import SampleStore
from anialign.progress import say
from anialign.settings import Settings
from anialign.tasks.sampling import requests_for
from anialign.tasks.tracking import log_figures, tracked

MOST_HELD_OUT = 32


def run(settings: Settings) -> None:
    train, validation = (read_split_prompts(workspace.DATASET, split) for split in ("train", "validation"))
    manifest: dict[str, Any] = {"groups": [], "held_out": [], "empty_because": None}
    sampler = sampler_for(settings.generator)
    used = {"generator": {"steps": sampler.steps, "guidance": sampler.guidance}}
    with tracked("generate", settings, used), written_whole(workspace.CANDIDATES) as folder:
        if train:
            _warn_of_a_weak_reward()
            store = SampleStore(workspace.SAMPLES, sampler)
            manifest["groups"] = _groups(store, train, settings.seed, settings.generate.candidates, folder)
            manifest["held_out"] = _groups(store, validation[:MOST_HELD_OUT], settings.seed, 1, folder)
        else:
            manifest["empty_because"] = "there are no training prompts (add some: anialign init . --prompts FILE)"
            say(f"No candidates: {manifest['empty_because']}.")
        write_manifest(folder, "candidates", manifest)
        log_figures({"groups": len(train), "candidates": len(train) * settings.generate.candidates})


def _warn_of_a_weak_reward() -> None:
    """Not a dependency of the stage: candidates are the same whatever the reward."""
    if workspace.REWARD_REPORT.exists():
        for warning in read_json(workspace.REWARD_REPORT)["warnings"]:
            say(f"Before sampling: {warning}")


def _groups(store: SampleStore, prompts: Sequence[Prompt], seed: int, count: int, out: Path) -> list[dict[str, Any]]:
    requests = requests_for(prompts, seed, count)
    samples = store.fetch(requests, "candidates" if count > 1 else "held-out clips")
    for name in {name for sample in samples for name in astuple(sample)}:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(store.folder / name, out / name)
    candidates = [{"seed": request.seed, **asdict(sample)} for request, sample in zip(requests, samples, strict=True)]
    return [
        {"prompt": prompt.prompt, "candidates": candidates[number * count : (number + 1) * count]}
        for number, prompt in enumerate(prompts)
    ]
