"""Stage: train a LoRA adapter on the mined pairs, with one objective."""

import shutil
import signal
from dataclasses import asdict
from pathlib import Path
from threading import Event
from typing import Any

from ruamel.yaml import YAML

from anialign import workspace
from anialign.cache import folder_digest
from anialign.files import digest, read_json, write_json, written_whole
from anialign.formats import read_manifest, write_manifest
from anialign.models.generator.source import ADAPTER_FILES, Source
from anialign.models.hub import SUFFIXES
from anialign.progress import say
from anialign.settings import FinetuneSettings, Settings
from anialign.tasks.tracking import log_figures, log_files, tracked

CHECKPOINTS = workspace.WORK / "finetune"


def run(settings: Settings, objective: str) -> None:
    mined = read_json(workspace.PAIRS)
    wanted = getattr(settings.objectives, objective)
    if empty_because := mined["empty_because"] if wanted else f"objectives.{objective} is off":
        with written_whole(workspace.ADAPTERS / objective) as folder:
            say(f"No {objective} adapter: {empty_because}.")
            write_manifest(folder, "adapter", {"objective": objective, "empty_because": empty_because})
    else:
        train(settings, objective, mined["pairs"], workspace.CANDIDATES, workspace.ADAPTERS / objective)


def train(settings: Settings, objective: str, mined: list[Any], candidates: Path, out: Path) -> None:
    from anialign.models.generator.adapter import Adapter
    from anialign.models.training.clips import Clip, Pair
    from anialign.models.training.loop import Training
    from anialign.models.training.step import Trainer
    from anialign.models.training.team import Team
    from anialign.tasks.validation_clips import validator

    def clip(condition: str, latents: str) -> Clip:
        return Clip(candidates / condition, candidates / latents)

    def log(metrics: dict[str, float]) -> None:
        log_figures({name: value for name, value in metrics.items() if name != "step"}, int(metrics["step"]))

    team, source = Team(), Source(settings.generator, settings.compute)
    tuning, manifest = source.tuning(settings.finetune), read_manifest(candidates, "candidates")
    used = {name: value for name, value in asdict(tuning).items() if name in FinetuneSettings.model_fields}
    pairs = [
        Pair(clip(p["condition"], p["won"]), clip(p["condition"], p["lost"]), p["reward_won"], p["reward_lost"])
        for p in mined
    ]
    held_out = [clip(each["condition"], each["latents"]) for g in manifest["held_out"] for each in g["candidates"]]
    code, reward = YAML(typ="safe").load(workspace.CODE_HASHES), folder_digest(workspace.REWARD, SUFFIXES)
    inputs = digest(mined, manifest, settings.finetune.model_dump(), settings.seed, code["finetune"], reward)
    work, stop = CHECKPOINTS / objective / inputs, Event()
    with tracked(f"finetune@{objective}", settings, {"finetune": used}):
        adapter = Adapter(source.generator, tuning, settings.seed, source.start)
        validates = tuning.validations and held_out
        training = Training(
            Trainer(adapter, objective, tuning, settings.seed, team),
            pairs,
            held_out,
            work / "checkpoint.pt",
            settings.finetune,
            log,
            validator(source, manifest["reference"], candidates, work, team) if validates else None,
            must_improve=bool(source.start),
            told_to_stop=stop.is_set,
        )
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        outcome = training.run()
        if not team.leads:
            return
        if outcome.stopped:
            say(f"Stopped: {outcome.stopped}.")
        if outcome.kept < tuning.steps:
            say(f"Kept the weights of step {outcome.kept}.")
        start = settings.generator.start_adapter
        kept = outcome.history[outcome.kept - 1] if outcome.kept else {}
        before = read_manifest(Path(start), "adapter") if start else {"round": 0, "drift": 1.0}
        content = {
            "objective": objective,
            "empty_because": None,
            "base": source.record,
            "round": before["round"] + 1,
            "tuning": used,
            "pairs": len(pairs),
            "steps": outcome.kept,
            "drift": kept.get("drift") if kept else before["drift"],
            "validation_gain": kept.get("validation_gain"),
            "stopped": outcome.stopped,
        }
        with written_whole(out) as folder:
            write_manifest(folder, "adapter", content)
            adapter.save([folder / name for name in ADAPTER_FILES])
            write_json(folder / "history.json", outcome.history)
        log_files(out, "checkpoint")
    shutil.rmtree(CHECKPOINTS / objective)
