"""The files that make a folder a workspace."""

import shutil
from pathlib import Path

from dvc.repo import Repo

from anialign import workspace
from anialign.errors import UserError
from anialign.files import write_text
from anialign.flows.graph import repository
from anialign.settings import Settings

GIT_IGNORES = "/.work/\n/artifacts/\n/code.yaml\n/data\n/mlflow.db*\n/mlruns/\n/ratings.db\n/reports/\n/samples/\n"
# The last line that matches wins, so __pycache__ comes after the exception.
DVC_IGNORES = "/.venv\n/mlruns\n/samples\n/.work/*\n!/.work/source\n.partial-*\n__pycache__\n"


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


def refuse_foreign_project() -> None:
    if workspace.GRAPH.exists() and not workspace.is_workspace():
        raise UserError(f"{workspace.GRAPH.resolve()} belongs to another project. Choose another folder.")


def link_watched_files(settings: Settings) -> None:
    """DVC watches the installed code through these links. It does not look under a link within a link."""
    for name in ("anialign", "models", "tasks"):
        link = workspace.WORK / "source" / name
        target = (workspace.PACKAGE if name == "anialign" else workspace.PACKAGE / name).resolve()
        if not link.is_symlink() or link.readlink() != target:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(target, target_is_directory=True)
