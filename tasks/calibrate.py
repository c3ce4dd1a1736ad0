"""Stage: choose the shortcuts for the candidates and for training, by trying them on a few of the prompts."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.files import digest, read_json, write_json, written_whole
from anialign.models.calibration import Calibration, most_passes
from anialign.models.generator.description import Description
from anialign.models.generator.presets import Shortcuts
from anialign.models.generator.source import Source
from anialign.models.generator.store import SampleStore
from anialign.models.reward.model import RewardModel
from anialign.progress import say
from anialign.settings import GenerateSettings, Settings
from anialign.shares import Share
from anialign.tasks.sampling import CHOSEN, PREVIEW_REWARD, requests_for
from anialign.tasks.tracking import log_figures, tracked

GROUPS = 8
# With fewer, trying the shortcuts could cost more than they save.
FEWEST_PROMPTS = 8 * GROUPS


def run(settings: Settings) -> None:
    source, train = Source(settings.generator, settings.compute), read_split_prompts(workspace.DATASET, "train")
    if train:
        _warn_of_a_weak_reward()
    with tracked("calibrate", settings), written_whole(workspace.SHORTCUTS) as folder:
        store, calibrated = SampleStore(workspace.SAMPLES, source), None
        if prompts := _waiting(settings, store, train):
            say(f"Calibrating on {GROUPS} prompts, in at most {most_cost(settings, source, len(train)):,} passes.")
            write_json(store.folder / _record_name(settings.generate, store), _calibration(settings, store, prompts))
        if train and _is_wanted(settings, source) and store.has(name := _record_name(settings.generate, store)):
            write_json(folder / name, record := read_json(store.folder / name))
            log_figures(record["evidence"])
            calibrated = Shortcuts(**record["shortcuts"])
        shortcuts = source.shortcuts(settings.generate, calibrated)
        write_json(folder / CHOSEN.name, asdict(shortcuts))
        if shortcuts.preview:
            shutil.copytree(workspace.REWARD, folder / PREVIEW_REWARD.name)
        log_figures(asdict(shortcuts))
    count = settings.generate.candidates
    passes = shortcuts.group_passes(source.sampler, count), Shortcuts().group_passes(source.sampler, count)
    say("A group of candidates takes {} passes; with no shortcuts it would take {}.".format(*passes))


def share(settings: Settings, own: Share) -> None:
    """The first groups that calibration asks for, which are most of its work."""
    source = Source(settings.generator, settings.compute)
    prompts = _waiting(settings, SampleStore(workspace.SAMPLES, source), read_split_prompts(workspace.DATASET, "train"))
    if prompts:
        store = SampleStore(workspace.SAMPLES, source, source.shortcuts(settings.generate).sampler(source.sampler))
        store.fetch(requests_for(own.of(prompts), settings.seed, settings.generate.candidates), "calibration")


def most_cost(settings: Settings, source: Description, train_prompts: int) -> int:
    """In passes. 0 where there is no calibration."""
    due = _is_wanted(settings, source) and train_prompts >= FEWEST_PROMPTS
    return due * GROUPS * settings.generate.candidates * most_passes(source.sampler)


def _warn_of_a_weak_reward() -> None:
    """The report decides nothing here, so it is no dependency, and a worker may not have it."""
    if workspace.REWARD_REPORT.exists():
        for warning in read_json(workspace.REWARD_REPORT)["warnings"]:
            say(f"Before sampling: {warning}")


def _is_wanted(settings: Settings, source: Description) -> bool:
    return settings.generate.shortcuts and not source.measured_shortcuts


def _waiting(settings: Settings, store: SampleStore, train: Sequence[Prompt]) -> Sequence[Prompt]:
    """The prompts to calibrate on, from all through the table, where neighbours are often alike."""
    due = most_cost(settings, store.source, len(train)) and not store.has(_record_name(settings.generate, store))
    return train[:: len(train) // GROUPS][:GROUPS] if due else []


def _record_name(settings: GenerateSettings, store: SampleStore) -> str:
    """By the model and its sampler alone: another verdict would have every candidate sampled again."""
    return f"calibrations/{digest(store.model, store.way(), settings.steps, settings.guided_share)}.json"


def _calibration(settings: Settings, store: SampleStore, prompts: Sequence[Prompt]) -> dict[str, object]:
    wanted, count = settings.generate, settings.generate.candidates
    requests = requests_for(prompts, settings.seed, count)
    calibration = Calibration(store, RewardModel.from_folder(workspace.REWARD), requests, count)
    shortcuts = calibration.run(replace(store.source.shortcuts(wanted), preview=0) if wanted.names_a_draft else None)
    return {"shortcuts": asdict(shortcuts), "evidence": calibration.evidence}
