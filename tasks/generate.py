"""Stage: sample each training prompt's candidates, and the clips that training is watched with."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.files import derived_seed, read_json, written_whole
from anialign.formats import write_manifest
from anialign.models.generator.description import lora_digests
from anialign.models.generator.source import Source
from anialign.models.generator.store import FILE_KINDS, SampleStore
from anialign.progress import say
from anialign.settings import Settings
from anialign.shares import WHOLE, Share
from anialign.tasks.sampling import requests_for, sampler_used
from anialign.tasks.tracking import log_figures, tracked

Groups = list[dict[str, Any]]


def run(settings: Settings) -> None:
    source, (train, validation) = Source(settings.generator, settings.compute), _prompts(settings, WHOLE)
    with tracked("generate", settings, sampler_used(source.sampler)), written_whole(workspace.CANDIDATES) as folder:
        found, empty_because = dict[str, Groups](groups=[], held_out=[], reference=[]), None
        if train:
            _warn_of_a_weak_reward()
            if settings.evaluate.render.loras:
                from anialign.models.generator.loras import check_loras

                # Now, and not after days of sampling and training.
                check_loras(source.generator, settings.evaluate.render.loras)
            found = sample(settings, source, train, validation)
            _copy_from_store([group for groups in found.values() for group in groups], folder)
        else:
            empty_because = "there are no training prompts (add some: anialign dataset add --prompts FILE)"
            say(f"No candidates: {empty_because}.")
        write_manifest(folder, "candidates", {**found, "empty_because": empty_because})
        log_figures({"groups": len(train), "candidates": len(train) * settings.generate.candidates})


def share(settings: Settings, own: Share) -> None:
    sample(settings, Source(settings.generator, settings.compute), *_prompts(settings, own))


def sample(
    settings: Settings, source: Source, train: Sequence[Prompt], validation: Sequence[Prompt]
) -> dict[str, Groups]:
    """`held_out` measures drift from the base model. `reference` is what a checkpoint has to beat."""
    store, drafts = (
        SampleStore(workspace.SAMPLES, source),
        SampleStore(workspace.SAMPLES, source, source.drafting(settings.generate)),
    )
    # Each round draws fresh noise.
    seed = derived_seed(settings.seed, lora_digests(source.start)) if source.start else settings.seed
    watched, count = requests_for(validation, settings.seed, 1), settings.generate.candidates
    orders = {
        "held_out": (store, watched, 1, ()),
        "reference": (store, watched, 1, source.start),
        "groups": (drafts, requests_for(train, seed, count), count, source.start),
    }
    # All conditions first, so that the encoders and the transformer are never in memory together.
    store.encode(watched + requests_for(train, seed, 1), "prompts")
    found = {}
    for name, (own, requests, each, adapter) in orders.items():
        samples = own.fetch(requests, "candidates" if name == "groups" else "validation clips", adapter)
        sound = [
            [dict(vars(one)) for one in samples[n : n + each] if not own.failed(one)]
            for n in range(0, len(samples), each)
        ]
        found[name] = [
            {"prompt": first.prompt, "start_image": first.image.as_posix(), "candidates": kept}
            for first, kept in zip(requests[::each], sound, strict=True)
            if kept
        ]
    return found


def _prompts(settings: Settings, own: Share) -> tuple[Sequence[Prompt], Sequence[Prompt]]:
    train, validation = (read_split_prompts(workspace.DATASET, split) for split in ("train", "validation"))
    return own.of(train), own.of(validation[: settings.finetune.validation_prompts] if train else [])


def _warn_of_a_weak_reward() -> None:
    """Not a dependency of the stage: candidates are the same whatever the reward."""
    if workspace.REWARD_REPORT.exists():
        for warning in read_json(workspace.REWARD_REPORT)["warnings"]:
            say(f"Before sampling: {warning}")


def _copy_from_store(groups: Groups, out: Path) -> None:
    names = {each[kind] for group in groups for each in group["candidates"] for kind in FILE_KINDS}
    for folder in {name.partition("/")[0] for name in names}:
        (out / folder).mkdir(parents=True)
    for name in names:
        shutil.copyfile(workspace.SAMPLES / name, out / name)
