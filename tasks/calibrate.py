"""Stage: choose the shortcuts for the candidates and for training, by trying them on a few of the prompts."""

import shutil
from dataclasses import asdict

from anialign import workspace
from anialign.config.settings import Settings
from anialign.io.files import atomic_write, read_json, write_json
from anialign.io.progress import say
from anialign.models.generators.base import Shortcuts
from anialign.models.sampling.calibration import choose_shortcuts, due_conditions
from anialign.models.sampling.store import requests_for
from anialign.models.work_queue import WHOLE, Shard, WorkQueue
from anialign.tasks.runtime.inputs import CHOSEN_SHORTCUTS, PREVIEW_REWARD, open_store, read_conditions, read_reward
from anialign.tasks.runtime.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    store, train = open_store(settings), read_conditions("train", settings)
    if train:
        _warn_of_a_weak_reward()
    with tracked("calibrate", settings), atomic_write(workspace.SHORTCUTS) as folder:
        shortcuts, verdict = choose_shortcuts(store, train, settings, read_reward)
        if verdict:
            write_json(folder / verdict, record := read_json(store.folder / verdict))
            log_figures(record["evidence"])
        write_json(folder / CHOSEN_SHORTCUTS.name, asdict(shortcuts))
        if shortcuts.preview:
            shutil.copytree(workspace.REWARD, folder / PREVIEW_REWARD.name)
        log_figures(asdict(shortcuts))
    passes = (option.group_passes(store.sampler, settings.generate.candidates) for option in (shortcuts, Shortcuts()))
    say("A group of candidates takes {} passes; with no shortcuts it would take {}.".format(*passes))


def prefetch(settings: Settings, queue: WorkQueue, shard: Shard) -> None:
    store, train = open_store(settings, queue), read_conditions("train", settings)
    if shard == WHOLE:
        choose_shortcuts(store, train, settings, read_reward)
    elif conditions := shard.of(due_conditions(store, train, settings)):
        # What to try next depends on every group, so workers that share no disk can divide only the first trial.
        first = store.with_sampler(store.generator.shortcuts(settings.generate).sampler(store.sampler))
        first.fetch(requests_for(conditions, settings.seed, settings.generate.candidates), "calibration")


def _warn_of_a_weak_reward() -> None:
    """Repeat the reward's warnings. Its report decides nothing here, so a worker may not have it."""
    if workspace.REWARD_REPORT.exists():
        for warning in read_json(workspace.REWARD_REPORT)["warnings"]:
            say(f"Before sampling: {warning}")
