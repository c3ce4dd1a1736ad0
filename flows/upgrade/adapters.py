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
            key = finetuning_for(Settings().changed(recorded), algorithm).key(FIRST_CODE)
        except UserError:
            # Its model is not on this machine. The adapter stays in DVC's cache, and in the registry.
            continue
        if not (workspace.STORED_ADAPTERS / key).exists():
            with atomic_write(workspace.STORED_ADAPTERS / key) as partial:
                shutil.copytree(folder, partial)
                write_manifest(partial, "adapter", manifest | {"key": key})


def adopt_checkpoints(settings: Settings) -> None:
    """Rename the checkpoints of a training that was interrupted, and that these settings would resume."""
    for algorithm in ALGORITHMS:
        folder = workspace.CHECKPOINTS / algorithm
        if any(folder.glob("*/checkpoint*")):
            with suppress(UserError, FileNotFoundError):
                finetuning = finetuning_for(settings, algorithm)
                first_name = digest(
                    read_json(workspace.PAIRS)["pairs"],
                    read_manifest(workspace.CANDIDATES, "candidates"),
                    settings.finetune.model_dump(exclude={"algorithm"}),
                    finetuning.used_settings,
                    settings.seed,
                    FIRST_STAGE_HASH,
                    finetuning.reward.fingerprint,
                )
                (folder / first_name).rename(folder / finetuning.key(FIRST_CODE))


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
