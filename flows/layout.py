"""The files that make a folder a workspace."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from dvc.repo import Repo
from ruamel.yaml import YAML

from anialign import workspace
from anialign.errors import UserError
from anialign.flows.graph import repository
from anialign.io.files import write_text
from anialign.tasks.runtime.outputs import CACHE_TYPE

GIT_IGNORES = "/.work/\n/artifacts/\n/code.yaml\n/data\n/mlflow.db*\n/mlruns/\n/ratings.db\n/reports/\n/samples/\n"
DVC_IGNORES = "/.venv\n/.work\n/mlruns\n/samples\n.partial-*\n__pycache__\n"


def lay_out_workspace() -> None:
    if not workspace.GRAPH.exists():
        shutil.copyfile(workspace.PACKAGE / "pipeline.yaml", workspace.GRAPH)
    for name, text in ((".gitignore", GIT_IGNORES), (".dvcignore", DVC_IGNORES)):
        if not Path(name).exists():
            write_text(Path(name), text)
    if not Path(".dvc").exists():
        Repo.init(no_scm=not Path(".git").exists()).close()
        with repository() as repo, repo.config.edit() as config:
            config["core"].update(analytics=False, check_update=False)
        allow_links_to_cache()


def refuse_foreign_project() -> None:
    """Refuse to make a workspace of a folder in which a run would delete or change someone's own files."""
    if workspace.is_workspace():
        return
    if workspace.GRAPH.exists():
        raise UserError(f"{workspace.GRAPH.resolve()} belongs to another project. Choose another folder.")
    if workspace.LOCK.is_file() and b"anialign stage" in workspace.LOCK.read_bytes():
        return
    written = [*_stage_outputs(), workspace.LOCK, workspace.PILOT_REPORT, workspace.SAMPLES, Path("ratings.db")]
    taken = [path for path in written if os.path.lexists(path) and not _is_empty_folder(path)]
    taken += sorted({folder for path in written for folder in path.parents if folder.is_file()})
    if taken:
        raise UserError(
            f"{Path.cwd()} already holds {', '.join(map(str, taken))}, which a run would replace. "
            "Move them away, or make the workspace in a new folder."
        )


def allow_links_to_cache() -> None:
    """Let DVC leave samples that are hard links to its cache as they are, unless the user has chosen a cache type."""
    with repository() as repo:
        if not repo.config["cache"].get("type"):
            with repo.config.edit() as config:
                config["cache"]["type"] = CACHE_TYPE


def _stage_outputs() -> Iterator[Path]:
    for stage in YAML(typ="safe").load(workspace.PACKAGE / "pipeline.yaml")["stages"].values():
        body = stage.get("do", stage)
        for entry in (*body["outs"], *body.get("metrics", ())):
            name = entry if isinstance(entry, str) else next(iter(entry))
            yield from (Path(name.replace("${item}", item)) for item in stage.get("foreach", [""]))


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())
