"""A stage's run for MLflow, with the settings, the data hash and the commit behind it.

A stage writes to a journal, and `delivery` takes that to MLflow. So no metric is lost where MLflow cannot be reached.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from anialign import workspace
from anialign.config.settings import Settings, flatten
from anialign.errors import Interrupted
from anialign.tasks.runtime.delivery import EVENTS, JOURNALS, delivering
from anialign.tasks.runtime.idle import is_idle
from anialign.workspace.processes import OWNER

_open: list[Path] = []


@contextmanager
def tracked(
    stage: str, settings: Settings, used: Mapping[str, Any] | None = None, label: str = "", **tags: str
) -> Iterator[Path]:
    """Track the block as a run, and yield its journal. An idle stage makes no run.

    `used` has the values of settings left to a preset, and `label` follows the stage and its number in the run's name.
    """
    journal, status = JOURNALS / f"{time.time_ns()}-{uuid.uuid4().hex[:6]}", "FAILED"
    if is_idle(stage, settings):
        yield journal
        return
    journal.mkdir(parents=True)
    _open.append(journal)
    values = flatten(settings.changed(used or {}).model_dump(exclude={"tables"}))
    # A plug-in's options can have any names, and MLflow refuses most punctuation in one.
    params = {re.sub(r"[^\w.-]", "_", key)[:250]: str(value) for key, value in values}
    _note(name=stage, label=label, tags=origin() | tags, params=params)
    # The run that started this stage delivers for it, which saves each stage the import of MLflow.
    with nullcontext() if OWNER in os.environ else delivering():
        try:
            yield journal
            status = "FINISHED"
        except Interrupted, KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            # A batch job can outlive its cancelled run, which has then closed and delivered the journal.
            with suppress(FileNotFoundError):
                _note(status=status)
            _open.pop()


def log_figures(figures: Mapping[str, Any], step: int = 0) -> None:
    """Log every number in a nested report, under its dotted name."""
    numbers = {
        name: value
        for name, value in flatten(figures)
        if isinstance(value, int | float) and not isinstance(value, bool)
    }
    _note(metrics=numbers, step=step)


def log_files(path: Path, place: str = "") -> None:
    """Log a file, or the files in a folder."""
    if _open:
        copy = _open[-1] / uuid.uuid4().hex
        copy.mkdir()
        for file in path.iterdir() if path.is_dir() else [path]:
            shutil.copyfile(file, copy / file.name)
        _note(files=copy.name, place=place)


def log_text(text: str, name: str, place: str = "") -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text + "\n", encoding="utf-8")
        log_files(Path(folder), place)


def origin() -> dict[str, str]:
    data_hash = YAML(typ="safe").load(workspace.DATA_VERSION)["outs"][0]["md5"]
    tags = {"data_hash": data_hash, "commit": _code_commit(), "workspace_commit": _git_commit(Path.cwd())}
    return {tag: value for tag, value in tags.items() if value}


def _note(**event: Any) -> None:
    """Append an event to the journal. Of several processes that train together, only the main one has a journal."""
    if _open:
        with (_open[-1] / EVENTS).open("a") as file:
            file.write(json.dumps({"time": round(time.time() * 1000), **event}) + "\n")


def _code_commit() -> str:
    installed = distribution("anialign")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    checkout = workspace.PACKAGE.parent
    if (checkout / ".git").exists():
        return _git_commit(checkout)
    return origin.get("vcs_info", {}).get("commit_id", f"release {installed.version}")


def _git_commit(folder: Path) -> str:
    """Return the folder's commit, or nothing if it is no repository or has no commit yet."""
    if not (folder / ".git").exists():
        return ""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()
