"""Stage: train a LoRA adapter with one algorithm."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from anialign import workspace
from anialign.config.params import differences
from anialign.config.settings import Settings
from anialign.io.files import atomic_write, read_json
from anialign.io.formats import read_manifest, write_manifest
from anialign.io.progress import say
from anialign.models.algorithms import ONLINE, PLUGIN, wanted_algorithms
from anialign.models.generators.spec import ADAPTER_FILES, LazyGenerator
from anialign.models.sampling.candidates import Candidates
from anialign.models.sampling.mining import MinedPair
from anialign.models.training.finetuning import Finetuning
from anialign.tasks.runtime.idle import is_idle
from anialign.tasks.runtime.inputs import read_reward, read_shortcuts
from anialign.tasks.runtime.interruption import STOPPED, saved_on_signal
from anialign.tasks.runtime.tracking import log_figures, log_files, log_text, tracked


def run(settings: Settings, slot: str) -> None:
    if empty_because := _why_empty(settings, slot):
        with atomic_write(workspace.ADAPTERS / slot) as folder:
            if not is_idle(f"finetune@{slot}", settings):
                say(f"No {slot} adapter: {empty_because}.")
            write_manifest(folder, "adapter", {"objective": slot, "empty_because": empty_because})
        return
    finetuning = finetuning_for(settings, wanted_algorithms(settings)[slot])
    key = finetuning.key()
    if is_stored(finetuning, key):
        say(f"This adapter has been trained before, and is taken from {workspace.STORED_ADAPTERS}/.")
    elif not train(finetuning, key, slot):
        return
    with atomic_write(workspace.ADAPTERS / slot) as folder:
        shutil.copytree(workspace.STORED_ADAPTERS / key, folder)
        # The same weights may lie at another path by now.
        write_manifest(folder, "adapter", read_manifest(folder, "adapter") | {"base": finetuning.generator.record})


def needs_devices(settings: Settings, slot: str) -> bool:
    """Whether there is anything to train."""
    if _why_empty(settings, slot):
        return False
    finetuning = finetuning_for(settings, wanted_algorithms(settings)[slot])
    return not is_stored(finetuning, finetuning.key())


def finetuning_for(settings: Settings, algorithm: str, pairs: Sequence[MinedPair] | None = None) -> Finetuning:
    """Return the training on the workspace's candidates, with its mined pairs unless others are given."""
    return Finetuning(
        LazyGenerator(settings.generator, settings.compute),
        algorithm,
        workspace.CANDIDATES,
        Candidates.read(workspace.CANDIDATES),
        [MinedPair(**pair) for pair in read_json(workspace.PAIRS)["pairs"]] if pairs is None else pairs,
        read_reward(),
        read_shortcuts(),
        settings,
    )


def _why_empty(settings: Settings, slot: str) -> str | None:
    if slot == ONLINE and slot in wanted_algorithms(settings) and Candidates.read(workspace.CANDIDATES).prompts:
        return None
    if slot in wanted_algorithms(settings):
        return read_json(workspace.PAIRS)["empty_because"]
    if slot == PLUGIN:
        return "finetune.algorithm names no plug-in"
    if getattr(settings.objectives, slot):
        return "a later round starts from one algorithm's adapter, so it would be no comparison"
    return f"objectives.{slot} is off"


def is_stored(finetuning: Finetuning, key: str) -> bool:
    # A folder that comes over a remote arrives file by file.
    names = "adapter.json", "history.json", *ADAPTER_FILES[: finetuning.generator.preset.experts]
    folder = workspace.STORED_ADAPTERS / key
    return all((folder / name).is_file() and (folder / name).stat().st_size for name in names)


def train(finetuning: Finetuning, key: str, slot: str) -> bool:
    """Train into the store of adapters. Return whether this is the main process, which alone writes."""
    from anialign.models.training.distributed import Distributed

    distributed, settings = Distributed(), finetuning.settings
    work, used = workspace.CHECKPOINTS / slot / key, {"finetune": finetuning.used_settings}
    prompts = [group.prompt for group in finetuning.candidates.reference]
    tracking = tracked(f"finetune@{slot}", settings, used, _label(settings), adapter=key)
    with tracking if distributed.is_main else nullcontext():
        training = finetuning.training(work, distributed, lambda metrics: _log(metrics, work, prompts))
        with saved_on_signal(
            lambda: f"Stopped at step {training.pause()}, which is saved." if distributed.is_main else STOPPED
        ):
            outcome = training.run()
        if distributed.is_main:
            finetuning.save(training, outcome, workspace.STORED_ADAPTERS / key, key)
            log_files(workspace.STORED_ADAPTERS / key, "checkpoint")
            # Only its own: an interrupted run with other settings may yet be resumed.
            shutil.rmtree(work)
    return distributed.is_main


def _label(settings: Settings) -> str:
    """Return the settings of mining and training that are not at their defaults, as in `beta=200 rank=8`."""
    changed = differences(Settings(), settings)
    return " ".join(
        f"{name.partition('.')[2]}={value:g}"
        for name, value in changed.items()
        if name.startswith(("mine.", "finetune.")) and not isinstance(value, str)
    )


def _log(metrics: dict[str, float], work: Path, prompts: Sequence[str]) -> None:
    step = int(metrics["step"])
    log_figures({name: value for name, value in metrics.items() if name != "step"}, step)
    if "validation_gain" in metrics and (clips := sorted(work.glob(f"{step}/prompt-[0-3].mp4"))):
        place = f"samples/step-{step:05}"
        for clip in clips:
            log_files(clip, place)
        lines = (f"{clip.name}: {prompts[int(clip.stem[-1])]}" for clip in clips)
        log_text("\n".join(lines), "prompts.txt", place)
