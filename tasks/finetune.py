"""Stage: train a LoRA adapter on the mined pairs, with one objective."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mlflow
from ruamel.yaml import YAML

from anialign import workspace
from anialign.files import digest, read_json, write_json, written_whole
from anialign.formats import read_manifest, write_manifest
from anialign.models.generator.presets import Tuning, sampler_for, tuning_for
from anialign.models.generator.store import BaseModel
from anialign.progress import say
from anialign.settings import FinetuneSettings, Settings
from anialign.tasks.tracking import log_figures, tracked

CHECKPOINTS = workspace.WORK / "finetune"


def run(settings: Settings, objective: str) -> None:
    mined = read_json(workspace.PAIRS)
    wanted = getattr(settings.objectives, objective)
    empty_because = mined["empty_because"] if wanted else f"objectives.{objective} is off"
    with written_whole(workspace.ADAPTERS / objective) as folder:
        if empty_because:
            say(f"No {objective} adapter: {empty_because}.")
            write_manifest(folder, "adapter", {"objective": objective, "empty_because": empty_because})
            return
        tuning = tuning_for(settings.generator.model, settings.finetune)
        used = {name: value for name, value in asdict(tuning).items() if name in FinetuneSettings.model_fields}
        with tracked(f"finetune@{objective}", settings, {"finetune": used}):
            write_manifest(
                folder, "adapter", _train(settings, objective, tuning, mined["pairs"], folder) | {"tuning": used}
            )
            mlflow.log_artifacts(str(folder), "checkpoint")
    shutil.rmtree(CHECKPOINTS / objective)


def _train(settings: Settings, objective: str, tuning: Tuning, mined: list[Any], out: Path) -> dict[str, Any]:
    from anialign.models.generator.adapter import save_adapter
    from anialign.models.training import Clip, Pair, Trainer

    def clip(condition: str, latents: str) -> Clip:
        return Clip(workspace.CANDIDATES / condition, workspace.CANDIDATES / latents)

    pairs = [
        Pair(clip(p["condition"], p["won"]), clip(p["condition"], p["lost"]), p["reward_won"], p["reward_lost"])
        for p in mined
    ]
    groups = read_manifest(workspace.CANDIDATES, "candidates")["held_out"]
    held_out = [clip(each["condition"], each["latents"]) for group in groups for each in group["candidates"]]
    sampler, watch = sampler_for(settings.generator), settings.finetune
    base = BaseModel(sampler.model)
    code = YAML(typ="safe").load(workspace.CODE_HASHES)
    inputs = digest(mined, groups, asdict(tuning), watch.max_drift, settings.seed, code["finetune"], base.digest)

    def log(metrics: dict[str, float]) -> None:
        log_figures({name: value for name, value in metrics.items() if name != "step"}, int(metrics["step"]))

    trainer = Trainer(base.generator, objective, tuning, sampler.batch, settings.seed)
    checkpoint = CHECKPOINTS / objective / f"{inputs}.pt"
    outcome = trainer.run(pairs, held_out, checkpoint, watch.checkpoint_every, watch.max_drift, log)
    if outcome.stopped:
        say(f"Stopped: {outcome.stopped}. Kept the checkpoint of step {len(outcome.history)}.")
    save_adapter(base.generator, out)
    write_json(out / "history.json", outcome.history)
    return {
        "objective": objective,
        "empty_because": None,
        "base": {"model": settings.generator.model, "digest": base.digest},
        "pairs": len(pairs),
        "steps": len(outcome.history),
        "drift": outcome.history[-1].get("drift") if outcome.history else 1.0,
        "stopped": outcome.stopped,
    }
