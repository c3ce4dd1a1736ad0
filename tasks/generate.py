"""Stage: sample each training prompt's candidates, and the clips that training is watched with."""

from collections.abc import Sequence
from typing import Any

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.files import derived_seed, written_whole
from anialign.formats import write_manifest
from anialign.models.generator.description import lora_digests
from anialign.models.generator.presets import Shortcuts
from anialign.models.generator.source import Source
from anialign.models.generator.store import FILE_KINDS, Request, Sample, SampleStore
from anialign.models.parallel import in_runs
from anialign.models.previews import Previews, choice_name
from anialign.models.reward.model import RewardModel
from anialign.progress import say
from anialign.settings import GenerateSettings, Settings
from anialign.shares import WHOLE, Share
from anialign.tasks.pulled import copy_from_store
from anialign.tasks.sampling import PREVIEW_REWARD, chosen_shortcuts, requests_for, sampler_used
from anialign.tasks.tracking import log_figures, tracked

Groups = list[dict[str, Any]]


def run(settings: Settings) -> None:
    source, (train, validation) = Source(settings.generator, settings.compute), _prompts(settings, WHOLE)
    with tracked("generate", settings, sampler_used(source.sampler)), written_whole(workspace.CANDIDATES) as folder:
        found, empty_because = dict[str, list[Any]](groups=[], held_out=[], reference=[], choices=[]), None
        if train:
            if settings.evaluate.render.loras:
                from anialign.models.generator.loras import check_loras

                # Now, and not after days of sampling and training.
                check_loras(source.generator, settings.evaluate.render.loras)
            found = sample(settings, SampleStore(workspace.SAMPLES, source), chosen_shortcuts(), train, validation)
            names = _file_names(found["groups"] + found["held_out"] + found["reference"])
            copy_from_store(names | {*found["choices"]}, folder)
        else:
            empty_because = "there are no training prompts (add some: anialign dataset add --prompts FILE)"
            say(f"No candidates: {empty_because}.")
        write_manifest(folder, "candidates", {**found, "empty_because": empty_because})
        groups = found["groups"]
        if dropped := len(train) - len(groups):
            say(f"{dropped} of {len(train)} groups were dropped, for NaN or for previews with no pair.")
        log_figures({"groups": len(groups), "candidates": sum(len(group["candidates"]) for group in groups)})


def share(settings: Settings, own: Share) -> None:
    store = SampleStore(workspace.SAMPLES, Source(settings.generator, settings.compute))
    sample(settings, store, chosen_shortcuts(), *_prompts(settings, own))


def sample(
    settings: Settings,
    store: SampleStore,
    shortcuts: Shortcuts,
    train: Sequence[Prompt],
    validation: Sequence[Prompt],
    reward: RewardModel | None = None,
) -> dict[str, list[Any]]:
    """`held_out` measures drift from the base model. `reference` is what a checkpoint has to beat.

    `reward` scores the previews, where the caller has it loaded already.
    """
    source, watched = store.source, requests_for(validation, settings.seed, 1)
    # Each round draws fresh noise.
    seed = derived_seed(settings.seed, lora_digests(source.start)) if source.start else settings.seed
    # All conditions first, so that the encoders and the transformer are never in memory together.
    store.encode(watched + requests_for(train, seed, 1), "prompts")
    found = {
        name: _listed(store, validation, in_runs(store.fetch(watched, "validation clips", adapter), 1))
        for name, adapter in (("held_out", ()), ("reference", source.start))
    }
    groups, choices = _candidates(
        settings.generate, store, shortcuts, requests_for(train, seed, settings.generate.candidates), reward
    )
    return {**found, "groups": _listed(store, train, groups), "choices": choices}


def _candidates(
    settings: GenerateSettings,
    store: SampleStore,
    shortcuts: Shortcuts,
    requests: list[Request],
    reward: RewardModel | None,
) -> tuple[list[list[Sample]], list[str]]:
    """Each prompt's finished candidates, and the files that hold the previews' choices."""
    source, count = store.source, settings.candidates
    drafts = SampleStore(store.folder, source, shortcuts.sampler(source.sampler))
    groups, drafted = (in_runs(own.names(requests, source.start), count) for own in (store, drafts))
    choices = [choice_name(group, shortcuts.preview) for group in drafted] if shortcuts.preview else []

    def is_drafted(number: int) -> bool:
        """A group that was sampled in full, before there were shortcuts, serves unless the user asks for drafts."""
        if settings.names_a_draft or not all(map(store.finished, groups[number])):
            return True
        return all(map(store.finished, drafted[number])) or bool(choices and store.has(choices[number]))

    numbers = list(filter(is_drafted, range(len(groups))))
    requests = [request for number in numbers for request in requests[number * count : (number + 1) * count]]
    if shortcuts.preview:
        previews = Previews(drafts, reward or RewardModel.from_folder(PREVIEW_REWARD))
        sampled = previews.fetch(requests, count, shortcuts.preview, source.start)
    else:
        sampled = in_runs(drafts.fetch(requests, "candidates", source.start), count)
    for number, group in zip(numbers, sampled, strict=True):
        groups[number] = group
    return groups, list(filter(store.has, choices))


def _listed(store: SampleStore, prompts: Sequence[Prompt], groups: Sequence[Sequence[Sample]]) -> Groups:
    return [
        {"prompt": prompt.prompt, "start_image": prompt.image, "candidates": sound}
        for prompt, group in zip(prompts, groups, strict=True)
        if (sound := [dict(vars(sample)) for sample in group if not store.failed(sample)])
    ]


def _prompts(settings: Settings, own: Share) -> tuple[Sequence[Prompt], Sequence[Prompt]]:
    train, validation = (read_split_prompts(workspace.DATASET, split) for split in ("train", "validation"))
    return own.of(train), own.of(validation[: settings.finetune.validation_prompts] if train else [])


def _file_names(groups: Groups) -> set[str]:
    return {each[kind] for group in groups for each in group["candidates"] for kind in FILE_KINDS}
