"""Stage: choose the shortcuts for the candidates and for training, by trying them on a few of the prompts."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.files import digest, read_json, write_json, written_whole
from anialign.models.calibration import Calibration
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
    source, prompts = Source(settings.generator, settings.compute), _prompts(settings)
    with tracked("calibrate", settings), written_whole(workspace.SHORTCUTS) as folder:
        calibrated = None
        if prompts:
            store = SampleStore(workspace.SAMPLES, source)
            name = _record_name(settings.generate, store)
            if not store.has(name):
                write_json(store.folder / name, _calibration(settings, store, prompts))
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
    """The groups in full, which are most of the work."""
    store = SampleStore(workspace.SAMPLES, Source(settings.generator, settings.compute))
    if (prompts := _prompts(settings)) and not store.has(_record_name(settings.generate, store)):
        store.fetch(requests_for(own.of(prompts), settings.seed, settings.generate.candidates), "calibration")


def is_due(settings: Settings, train_prompts: int) -> bool:
    unknown = not Description(settings.generator).measured_shortcuts
    return settings.generate.shortcuts and unknown and train_prompts >= FEWEST_PROMPTS


def _prompts(settings: Settings) -> Sequence[Prompt]:
    """From all through the table, where neighbours are often alike. None where there is nothing to calibrate."""
    train = read_split_prompts(workspace.DATASET, "train")
    return train[:: len(train) // GROUPS][:GROUPS] if is_due(settings, len(train)) else []


def _record_name(settings: GenerateSettings, store: SampleStore) -> str:
    """Not by the reward, the prompts or the seed: another verdict would have every candidate sampled again."""
    key = digest(store.model, store.way(), settings.candidates, settings.steps, settings.guided_share)
    return f"calibrations/{key}.json"


def _calibration(settings: Settings, store: SampleStore, prompts: Sequence[Prompt]) -> dict[str, object]:
    wanted, count = settings.generate, settings.generate.candidates
    given = wanted.steps is not None or wanted.guided_share is not None
    requests = requests_for(prompts, settings.seed, count)
    calibration = Calibration(store, RewardModel.from_folder(workspace.REWARD), requests, count)
    shortcuts = calibration.run(replace(store.source.shortcuts(wanted), preview=0) if given else None)
    return {"shortcuts": asdict(shortcuts), "evidence": calibration.evidence}
