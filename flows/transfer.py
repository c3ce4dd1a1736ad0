"""Moves a stage's inputs and results between workspaces that share only a DVC remote."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ruamel.yaml import YAML

from anialign import workspace
from anialign.errors import UserError
from anialign.files import write_text, written_whole
from anialign.flows.graph import repository
from anialign.flows.layout import lay_out_workspace
from anialign.params import read_settings
from anialign.tasks.code import code_hashes

# A worker brings its own credentials. These settings of a remote are the only ones sent to it.
PUBLIC_OPTIONS = ("url", "endpointurl", "region", "use_ssl", "account_name", "projectname")


def pack(stage: str, remote: str) -> dict[str, Any]:
    """Pushes the stage's inputs, and returns what a remote does not carry."""
    with repository() as repo:
        if remote not in repo.config["remote"]:
            raise UserError(f"compute.remote is {remote}, but DVC has no such remote. Add it with `dvc remote add`.")
        options = {key: value for key, value in repo.config["remote"][remote].items() if key in PUBLIC_OPTIONS}
        if any(urlsplit(str(value)).password for value in options.values()):
            raise UserError(
                f"The address of the remote {remote} holds a password, which Prefect would store. Remove it."
            )
        wanted, makers = _needs(repo, stage)
        repo.push(makers, remote=remote)
    files = [workspace.GRAPH, workspace.PARAMS, workspace.LOCK, workspace.DATA_VERSION, *wanted]
    return {"remote": options, "files": {path.as_posix(): path.read_text(encoding="utf-8") for path in files}}


def unpack(stage: str, parcel: dict[str, Any]) -> None:
    """On the worker, in a folder of its own."""
    for name, text in parcel["files"].items():
        write_text(inside_workspace(name), text)
    lay_out_workspace()
    with repository() as repo, repo.config.edit() as config:
        config["remote"]["parent"], config["core"]["remote"] = parcel["remote"], "parent"
    with repository() as repo:
        repo.pull(_needs(repo, stage)[1], force=True)


def refuse_other_code() -> None:
    expected, own = (
        YAML(typ="safe").load(workspace.CODE_HASHES),
        YAML(typ="safe").load(code_hashes(read_settings(workspace.PARAMS))),
    )
    # The outside judges may be installed on the workers alone.
    if different := [name for name in expected if name != "judges" and own.get(name) != expected[name]]:
        raise UserError(
            f"This worker's code or weights differ from the run's, in {', '.join(different)}. Install the same."
        )


def results_of(stage: str) -> dict[str, Any]:
    """Pushes the stage's outputs, and returns its entry in `dvc.lock` with the outputs that DVC does not cache."""
    with repository() as repo:
        repo.push([stage])
        uncached = [Path(out.def_path) for out in repo.stage.get_target(stage).outs if not out.use_cache]
    files = {path.as_posix(): path.read_text(encoding="utf-8") for path in uncached}
    return {"entry": YAML(typ="safe").load(workspace.LOCK)["stages"][stage], "files": files}


def merge(stage: str, results: dict[str, Any], remote: str) -> None:
    """On the parent, which alone writes its `dvc.lock`."""
    yaml = YAML()
    lock = yaml.load(workspace.LOCK)
    lock["stages"][stage] = results["entry"]
    for name, text in results["files"].items():
        write_text(inside_workspace(name), text)
    with written_whole(workspace.LOCK) as partial:
        yaml.dump(lock, partial)
    with repository() as repo:
        repo.pull([stage], remote=remote, force=True)


def _needs(repo: Any, stage: str) -> tuple[list[Path], list[str]]:
    """The uncached files that the stage reads, and whatever makes the cached ones."""
    makers = list(repo.index.graph.successors(repo.stage.get_target(stage)))
    outs = [out for maker in makers for out in maker.outs]
    read = {dep.def_path for dep in repo.stage.get_target(stage).deps}
    uncached = [Path(out.def_path) for out in outs if not out.use_cache and out.def_path in read]
    return uncached, [str(workspace.DATA_VERSION), *(maker.addressing for maker in makers)]


def inside_workspace(name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise UserError(f"{name}: a file from another machine must lie inside the workspace.")
    return Path(name)
