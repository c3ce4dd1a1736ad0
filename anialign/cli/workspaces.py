"""Commands that make a workspace, and what all commands in one share."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from anialign import workspace
from anialign.errors import RunError, UserError, shortage
from anialign.io.progress import say

if TYPE_CHECKING:
    from anialign.config.settings import Settings
    from anialign.data.table import Table
    from anialign.data.takes import Take

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting in params.yaml. Repeatable.")
]
TableFile = Annotated[Path | None, Option(metavar="FILE", help="CSV, TSV, xlsx, JSON, JSON Lines or Parquet.")]
Kept = Annotated[Path | None, Option(metavar="DIR", help="Takes that were kept. They get the top overall mark.")]
Rejected = Annotated[Path | None, Option(metavar="DIR", help="Takes that were rejected. They get the bottom one.")]
SettingsFile = Annotated[
    str | None, Option("--settings", metavar="FILE|paper", help="Take settings from a YAML file, or the paper's.")
]

# What `init` makes in a folder.
WORKSPACE_PARTS = (
    *(".dvc", ".dvcignore", ".gitignore"),
    *(workspace.GRAPH, workspace.CODE_HASHES, workspace.DATA, workspace.WORK),
)


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    ratings: TableFile = None,
    prompts: TableFile = None,
    votes: TableFile = None,
    keep: Kept = None,
    reject: Rejected = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
) -> None:
    """Make a workspace, copying in your tables, their media and your sorted takes. Any of them may come later."""
    from anialign.config.params import parse_assignments
    from anialign.data.collection import FILES
    from anialign.data.takes import read_takes
    from anialign.flows.preparation import create_workspace

    if bool(keep) != bool(reject):
        raise UserError("Give both --keep and --reject: the reward learns from how the two differ.")
    settings, given = settings_for(folder, assignments, file), {"ratings": ratings, "votes": votes, "prompts": prompts}
    for kind, path in [*given.items(), ("ratings", keep)]:
        if path and (folder / FILES[kind]).exists():
            raise UserError(f"{folder / FILES[kind]} exists, and is never overwritten. Use `anialign dataset add`.")
    with _disk_full_as("Nothing was made."):
        tables = checked_tables(given, import_settings(settings, assignments, file))
        takes = read_takes(keep, reject)
        media_for_now = tables and parse_assignments(assignments or []).get("tables", {}).get("media")
        if media_for_now:
            # It says where these tables' files are, and would lead the next batch to them too.
            settings = settings.changed({"tables": {"media": settings_for(folder, None).tables.media}})
        with _new_workspace(folder):
            create_workspace(settings)
            if tables or takes:
                add_to_workspace(tables, settings, takes)
    if media_for_now:
        say("tables.media held for these tables only. Give it again with `dataset add`, or put it in params.yaml.")
    print(f"{Path.cwd()} is ready. In it, `anialign run reward` needs no GPU, and `anialign run` does everything.")


def upgrade() -> None:
    """Migrate a workspace and its registered models, made by an earlier release. Nothing in them is lost."""
    from anialign.flows.upgrade import upgrade_everything

    if "MLFLOW_TRACKING_URI" not in os.environ:
        workspace.require_workspace()
    upgrade_everything()


def import_settings(settings: Settings, assignments: list[str] | None, file: str | None = None) -> Settings:
    """Return the settings to read a user's tables with, which know what came only from `params.yaml`."""
    from anialign.config.params import parse_assignments, read_changes
    from anialign.config.settings import merge
    from anialign.data.inherited import for_import

    changes = read_changes(file) if file else {}
    merge(changes, parse_assignments(assignments or []))
    return for_import(settings, changes)


def checked_tables(given: dict[str, Path | None], settings: Settings) -> dict[str, Table]:
    """Read and check the tables. Their media stay readable from another working directory."""
    from anialign.data.checks import checked_file
    from anialign.data.table import refuse_problems

    tables = {kind: checked_file(kind, path, settings) for kind, path in given.items() if path}
    refuse_problems(*tables.values())
    for table in tables.values():
        table.media = (table.media or table.path.parent).absolute()
    return tables


def add_to_workspace(
    tables: dict[str, Table], settings: Settings, takes: Sequence[Take] = (), replace: bool = False
) -> None:
    from anialign.data.importing import add_tables
    from anialign.flows.data_version import record_data_version
    from anialign.tasks.runtime.last_dataset import recorded_splits
    from anialign.workspace.locking import exclusive_run

    with _disk_full_as("Nothing was added."), exclusive_run():
        report = add_tables(tables, settings, recorded_splits(), record_data_version, takes, replace)
    say("\n".join(report))


def settings_for(folder: Path, assignments: list[str] | None, file: str | None = None, **defaults: object) -> Settings:
    from anialign.config.params import anchored, parse_assignments, read_changes, read_settings
    from anialign.config.settings import Settings
    from anialign.models.generators.spec import GeneratorSpec

    path = folder / workspace.PARAMS
    settings = (read_settings(path) if path.exists() else Settings()).changed(defaults)
    if file:
        settings = settings.changed(anchored(read_changes(file), Path(file).parent, folder), file)
    changes = anchored(parse_assignments(assignments or []), Path(), folder)
    settings = settings.changed(changes)
    if file or "generator" in changes:
        with chdir(folder if folder.is_dir() else "."):
            GeneratorSpec(settings.generator)
    return settings


@contextmanager
def _disk_full_as(outcome: str) -> Iterator[None]:
    """Report a full disk as a failure with this outcome, whichever library met it and whatever it made of it."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, OSError | sqlite3.Error) and shortage(cause)):
            cause = cause.__cause__ or cause.__context__
        if not cause:
            raise
        raise RunError(f"{outcome} {shortage(cause)}") from cause


@contextmanager
def _new_workspace(folder: Path) -> Iterator[None]:
    """Enter and lock the folder. If the block fails, leave it as it was, so that the command can be repeated."""
    from anialign.data.rollback import removed_on_failure, restored_on_failure
    from anialign.workspace.locking import exclusive_run

    home = folder.resolve()
    missing = [path for path in (home, *home.parents) if not path.exists()]
    with removed_on_failure() as made:
        made += missing[-1:]
        enter_folder(folder)
        before = set(home.iterdir())
        with exclusive_run(), restored_on_failure(workspace.PARAMS, workspace.DATA_VERSION, workspace.SPLIT_RECORD):
            try:
                yield
            finally:
                made += [home / name for name in WORKSPACE_PARTS if home / name not in before]


def enter_folder(folder: Path) -> None:
    from anialign.flows.layout import refuse_foreign_project

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if shortage(error):
            raise
        raise UserError(f"{folder}: it cannot be made a workspace ({error.strerror}).") from error
    os.chdir(folder)
    refuse_foreign_project()


COMMANDS = (init, upgrade)
