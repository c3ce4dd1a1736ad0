"""A stage's run in MLflow, with the settings, the data hash and the commit behind it."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import mlflow
from ruamel.yaml import YAML

from anialign import workspace
from anialign.settings import Settings, flatten

EXPERIMENT = "anialign"


@contextmanager
def tracked(name: str, settings: Settings, used: Mapping[str, Any] | None = None) -> Iterator[None]:
    """`used` holds the values that stood in for settings left to a preset."""
    mlflow.set_tracking_uri(workspace.tracking_uri())
    mlflow.set_experiment(EXPERIMENT)
    data_hash = YAML(typ="safe").load(workspace.DATA_VERSION)["outs"][0]["md5"]
    tags = {"data_hash": data_hash, "commit": _code_commit(), "workspace_commit": _git_commit(Path.cwd())}
    with mlflow.start_run(run_name=name, tags={tag: value for tag, value in tags.items() if value}):
        mlflow.log_params(dict(flatten(settings.changed(used or {}).model_dump())))
        yield


def log_figures(figures: Mapping[str, Any], step: int | None = None) -> None:
    """Logs every number in a nested report, under its dotted name."""
    mlflow.log_metrics({name: value for name, value in flatten(figures) if type(value) in (int, float)}, step)


def log_files(path: Path, place: str | None = None) -> None:
    """A file, or what a folder holds."""
    (mlflow.log_artifacts if path.is_dir() else mlflow.log_artifact)(str(path), place)


def _code_commit() -> str:
    installed = distribution("anialign")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    checkout = workspace.PACKAGE.parent
    if (checkout / ".git").exists():
        return _git_commit(checkout)
    return origin.get("vcs_info", {}).get("commit_id", f"release {installed.version}")


def _git_commit(folder: Path) -> str:
    """Empty where the folder is no repository, or has no commit yet."""
    if not (folder / ".git").exists():
        return ""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout.strip()
