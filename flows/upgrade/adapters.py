"""Gives the first release's adapters and checkpoints the names by which training now finds them."""

import shutil
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML

from anialign import workspace
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.flows.graph import repository
from anialign.io.files import atomic_write, digest, read_json
from anialign.io.formats import read_manifest, write_manifest
from anialign.models.algorithms import ALGORITHMS
from anialign.models.generators.cogvideox import PRESETS
from anialign.models.generators.spec import GeneratorSpec
from anialign.tasks.finetune import finetuning_for

FIRST_CODE: list[str] = []
"""The first release's `training_fingerprint`."""
FIRST_STAGE_HASH = "cb83fc59500f74e8fb895f6c"
"""Its hash of the stage `finetune`, which was part of a checkpoint's name."""


def adopt_adapters() -> None:
    """Put each adapter that has no key into the store, if what it was trained on is still in the workspace."""
    for algorithm in ALGORITHMS:
        folder = workspace.ADAPTERS / algorithm
        if not (folder / "history.json").exists() or "key" in (manifest := read_manifest(folder, "adapter")):
            continue
        if (recorded := _recorded_settings(f"finetune@{algorithm}")) is None:
            continue
        try:
            # The manifest has the values that the presets of that time filled in.
            settings = Settings().changed(recorded).changed({"finetune": manifest["tuning"]})
            key = finetuning_for(settings, algorithm).key(FIRST_CODE)
        except UserError:
            # Its model is not on this machine. The adapter stays in DVC's cache, and in the registry.
            continue
        if not (workspace.STORED_ADAPTERS / key).exists():
            with atomic_write(workspace.STORED_ADAPTERS / key) as partial:
                shutil.copytree(folder, partial)
                write_manifest(partial, "adapter", manifest | {"key": key})


def adopt_checkpoints(settings: Settings) -> dict[str, Any]:
    """Rename the checkpoints of an interrupted training, and return the values under `finetune` that resume it."""
    resuming: dict[str, Any] = {}
    for algorithm in ALGORITHMS:
        folder = workspace.CHECKPOINTS / algorithm
        if any(folder.glob("*/checkpoint*")):
            with suppress(UserError, FileNotFoundError):
                given = settings.finetune.model_dump(exclude={"algorithm", "strength"})
                filled = {name: value for name, value in _first_values(settings).items() if given[name] is None}
                finetuning = finetuning_for(settings.changed({"finetune": filled}), algorithm)
                used = {name: value for name, value in finetuning.used_settings.items() if name != "strength"}
                first_name = digest(
                    read_json(workspace.PAIRS)["pairs"],
                    read_manifest(workspace.CANDIDATES, "candidates"),
                    given,
                    used | filled,
                    settings.seed,
                    FIRST_STAGE_HASH,
                    finetuning.reward.fingerprint,
                )
                (folder / first_name).rename(folder / finetuning.key(FIRST_CODE))
                resuming = filled
    return resuming


def _first_values(settings: Settings) -> dict[str, Any]:
    """Return what the first release's presets filled in."""
    generator = GeneratorSpec(settings.generator)
    if generator.preset == PRESETS["cel-tiny"]:
        return {"beta": 200, "learning_rate": 1.25e-3, "steps": 32, "validations": 1}
    beta = 2000 if generator.family_name == "wan" else 5000
    return {"beta": beta, "learning_rate": 1e-5, "steps": 1000, "validations": 4}


def _recorded_settings(stage_name: str) -> dict[str, Any] | None:
    """Return the settings that a stage ran with, or None if its files are no longer those in `dvc.lock`."""
    with repository() as repo:
        if not (stage := next((stage for stage in repo.index.stages if stage.addressing == stage_name), None)):
            return None
        files = [*stage.outs, *(dep for dep in stage.deps if dep not in stage.params)]
        if any(not file.exists or file.changed_checksum() for file in files):
            return None
    recorded = YAML(typ="safe").load(workspace.LOCK)["stages"][stage_name]["params"][workspace.PARAMS.name]
    return {name: recorded[name] for name in ("seed", "generator", "finetune")}
