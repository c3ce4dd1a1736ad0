"""Stage: sample each training prompt's candidates, and the clips that training is watched with."""

from functools import partial

from anialign import workspace
from anialign.config.settings import Settings
from anialign.io.files import atomic_write
from anialign.io.progress import say
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import Candidates, sample_candidates
from anialign.models.sampling.store import SampleStore
from anialign.models.work_queue import WHOLE, Shard, WorkQueue
from anialign.tasks.runtime.inputs import PREVIEW_REWARD, open_store, read_conditions, read_shortcuts, sampler_used
from anialign.tasks.runtime.outputs import link_from_store
from anialign.tasks.runtime.tracking import log_figures, tracked

NO_PROMPTS = "there are no training prompts (add some: anialign dataset add --prompts FILE)"


def run(settings: Settings) -> None:
    store, prompts = open_store(settings), len(read_conditions("train", settings))
    if prompts < (listed := len(read_conditions("train"))):
        say(f"Sampling {prompts} of {listed} training prompts, as generate.prompts says.")
    with tracked("generate", settings, sampler_used(store.sampler)), atomic_write(workspace.CANDIDATES) as folder:
        candidates = _sample(settings, store, WHOLE)
        link_from_store(candidates.files, folder)
        candidates.write(folder)
        groups = candidates.groups
        if candidates.empty_because:
            say(f"No candidates: {candidates.empty_because}.")
        elif dropped := prompts - len(groups):
            say(f"{dropped} of {prompts} groups were dropped, for NaN or for previews with no pair.")
        log_figures({"groups": len(groups), "candidates": sum(len(group.samples) for group in groups)})


def prefetch(settings: Settings, queue: WorkQueue, shard: Shard) -> None:
    _sample(settings, open_store(settings, queue), shard)


def _sample(settings: Settings, store: SampleStore, shard: Shard) -> Candidates:
    if not (train := read_conditions("train", settings)):
        return Candidates(empty_because=NO_PROMPTS)
    validation = read_conditions("validation")[: settings.finetune.validation_prompts]
    reward = partial(CompositeReward.from_folder, PREVIEW_REWARD)
    return sample_candidates(store, shard.of(train), shard.of(validation), settings, read_shortcuts(), reward)
