"""Moves a stage's inputs and results between workspaces that share only a DVC remote."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ruamel.yaml import YAML

from anialign import workspace
from anialign.config.params import read_settings
from anialign.errors import UserError
from anialign.flows.graph import repository
from anialign.flows.layout import allow_links_to_cache, lay_out_workspace
from anialign.flows.pinned_dvc import pinned_params
from anialign.io.files import write_text
from anialign.tasks.code import code_hashes
from anialign.tasks.runtime.outputs import restore_store

# A worker brings its own credentials. These settings of a remote are the only ones sent to it.
PUBLIC_OPTIONS = ("url", "endpointurl", "region", "use_ssl", "account_name", "projectname")


def pack(stage: str, remote: str) -> dict[str, Any]:
    """Push the stage's inputs, and return what a remote does not carry."""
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
    """On the worker: make the working directory the parent's workspace, with the stage's inputs."""
    for name, text in parcel["files"].items():
        write_text(inside_workspace(name), text)
    lay_out_workspace()
    with repository() as repo, repo.config.edit() as config:
        config["remote"]["parent"], config["core"]["remote"] = parcel["remote"], "parent"
    with repository() as repo:
        repo.pull(_needs(repo, stage)[1], force=True)
    allow_links_to_cache()
    restore_store()


def refuse_other_code() -> None:
    expected, installed = YAML(typ="safe").load(workspace.CODE_HASHES), code_hashes(read_settings(workspace.PARAMS))
    # The outside judges may be installed on the workers alone.
    if different := [name for name in expected if name != "judges" and installed.get(name) != expected[name]]:
        raise UserError(
            f"This worker's code or weights differ from the run's, in {', '.join(different)}. Install the same."
        )


def push_results(stage: str) -> None:
    """On the worker: push the stage's outputs, and the entry of DVC's run cache that names them."""
    with repository() as repo:
        repo.push([stage])
        # This also sends the outputs that DVC does not cache in a workspace, such as metrics.
        for objects in repo.stage_cache.get_used_objs(repo.stage_cache.push(None)).values():
            repo.cloud.push(objects)


def pull_results(stage: str, parcel: dict[str, Any], remote: str) -> None:
    """On the parent: take the stage from the run cache, which writes its outputs and its entry in `dvc.lock`."""
    with pinned_params(parcel["files"][workspace.PARAMS.as_posix()]), repository({"core": {"remote": remote}}) as repo:
        target = repo.stage.get_target(stage)
        repo.stage_cache.pull(remote)
        with repo.lock:
            target.remove_outs(ignore_remove=False, force=False)
            repo.stage_cache.restore(target, pull=True)
        repo.commit(stage, force=True)


def _needs(repo: Any, stage: str) -> tuple[list[Path], list[str]]:
    """Return the uncached files that the stage reads, and the stages that make the cached ones."""
    makers = list(repo.index.graph.successors(repo.stage.get_target(stage)))
    outs = [out for maker in makers for out in maker.outs]
    read = {dep.def_path for dep in repo.stage.get_target(stage).deps}
    uncached = [Path(out.def_path) for out in outs if not out.use_cache and out.def_path in read]
    return uncached, [str(workspace.DATA_VERSION), *(maker.addressing for maker in makers)]


def inside_workspace(name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise UserError(f"{name}: a file from another machine must lie inside the workspace.")
    return Path(name)
