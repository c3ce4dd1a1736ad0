"""Stage: train a LoRA adapter on the mined pairs, with one objective."""

import os
import shutil
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from anialign import workspace
from anialign.cache import folder_digest
from anialign.files import digest, read_json, write_json, written_whole
from anialign.formats import read_manifest, write_manifest
from anialign.models.generator.description import ADAPTER_FILES
from anialign.models.generator.source import Source
from anialign.models.hub import SUFFIXES
from anialign.progress import say
from anialign.settings import FinetuneSettings, Settings
from anialign.tasks.interruption import STOPPED, saved_on_signal
from anialign.tasks.sampling import chosen_shortcuts
from anialign.tasks.tracking import log_figures, log_files, tracked

if TYPE_CHECKING:
    from anialign.models.generator.adapter import Adapter
    from anialign.models.training.clips import Clip, Pair
    from anialign.models.training.loop import Outcome

CHECKPOINTS = workspace.WORK / "finetune"


def run(settings: Settings, objective: str) -> None:
    mined = read_json(workspace.PAIRS)
    wanted = getattr(settings.objectives, objective)
    empty_because = mined["empty_because"] if wanted else f"objectives.{objective} is off"
    if settings.generator.start_adapter and objective != "gapo":
        empty_because = "a later round starts from GAPO's adapter, so it would be no comparison"
    if not empty_because:
        _train(settings, objective, mined["pairs"])
    elif os.environ.get("RANK", "0") == "0":
        with written_whole(workspace.ADAPTERS / objective) as folder:
            say(f"No {objective} adapter: {empty_because}.")
            write_manifest(folder, "adapter", {"objective": objective, "empty_because": empty_because})


def clips_of(mined: list[Any], held_out: list[Any], folder: Path) -> tuple[list["Pair"], list["Clip"]]:
    from anialign.models.training.clips import Clip, Pair

    def clip(entry: dict[str, Any], latents: str) -> Clip:
        return Clip(folder / entry["condition"], folder / entry[latents])

    pairs = [Pair(clip(each, "won"), clip(each, "lost"), each["reward_won"], each["reward_lost"]) for each in mined]
    return pairs, [clip(each, "latents") for group in held_out for each in group["candidates"]]


def _train(settings: Settings, objective: str, mined: list[Any]) -> None:
    from anialign.models.generator.adapter import Adapter
    from anialign.models.training.loop import Training
    from anialign.models.training.step import Trainer
    from anialign.models.training.team import Team
    from anialign.tasks.validation_clips import log_validation_clips, validator

    def log(metrics: dict[str, float]) -> None:
        log_figures({name: value for name, value in metrics.items() if name != "step"}, int(metrics["step"]))
        if "validation_gain" in metrics:
            log_validation_clips(work, int(metrics["step"]))

    team, source = Team(), Source(settings.generator, settings.compute)
    tuning = source.tuning(settings.finetune, chosen_shortcuts())
    manifest = read_manifest(workspace.CANDIDATES, "candidates")
    used = {name: value for name, value in asdict(tuning).items() if name in FinetuneSettings.model_fields}
    pairs, held_out = clips_of(mined, manifest["held_out"], workspace.CANDIDATES)
    code, reward = YAML(typ="safe").load(workspace.CODE_HASHES), folder_digest(workspace.REWARD, SUFFIXES)
    inputs = digest(mined, manifest, settings.finetune.model_dump(), used, settings.seed, code["finetune"], reward)
    work = CHECKPOINTS / objective / inputs
    with tracked(f"finetune@{objective}", settings, {"finetune": used}) if team.leads else nullcontext():
        adapter = Adapter(source.generator, tuning, settings.seed, source.start)
        validates = tuning.validations and held_out
        training = Training(
            Trainer(adapter, objective, tuning, settings.seed, team),
            pairs,
            held_out,
            work,
            settings.finetune,
            log,
            validator(source, manifest["reference"], workspace.CANDIDATES, work, team) if validates else None,
            must_improve=bool(source.start),
        )
        with saved_on_signal(lambda: f"Stopped at step {training.pause()}, which is saved." if team.leads else STOPPED):
            outcome = training.run()
        if team.leads:
            about = {"objective": objective, "base": source.record, "tuning": used, "pairs": len(pairs)}
            _store(adapter, outcome, about, settings.generator.start_adapter)
            # Only its own: an interrupted run with other settings may yet be resumed.
            shutil.rmtree(work)


def _store(adapter: "Adapter", outcome: "Outcome", about: dict[str, Any], start: str | None) -> None:
    if outcome.stopped:
        say(f"Stopped: {outcome.stopped}.")
    if outcome.kept < about["tuning"]["steps"]:
        say(f"Kept the weights of step {outcome.kept}.")
    before = read_manifest(Path(start), "adapter") if start else {"round": 0, "drift": 1.0}
    kept = outcome.history[outcome.kept - 1] if outcome.kept else {"drift": before["drift"]}
    figures = {
        "steps": outcome.kept,
        "stopped": outcome.stopped,
        **{k: kept.get(k) for k in ("drift", "validation_gain")},
    }
    with written_whole(workspace.ADAPTERS / about["objective"]) as folder:
        write_manifest(folder, "adapter", {**about, "empty_because": None, "round": before["round"] + 1, **figures})
        adapter.save([folder / name for name in ADAPTER_FILES])
        write_json(folder / "history.json", outcome.history)
        log_files(folder, "checkpoint")
