"""Commands that make a workspace or work in one."""

import os
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from anialign import workspace
from anialign.errors import UserError
from anialign.progress import say

if TYPE_CHECKING:
    from anialign.dataset.table import Table
    from anialign.settings import Settings

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting in params.yaml. Repeatable.")
]
TableFile = Annotated[Path | None, Option(metavar="FILE", help="CSV, TSV, xlsx, JSON, JSON Lines or Parquet.")]
SettingsFile = Annotated[
    str | None, Option("--settings", metavar="FILE|paper", help="Take settings from a YAML file, or the paper's.")
]


def demo(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("demo"), assignments: Assignments = None) -> None:
    """Make a workspace with the drawn demo dataset, or continue in it, and run everything."""
    from anialign.demo.dataset import DEMO_SETTINGS, holds_demo_data, write_demo_data
    from anialign.flows.preparation import create_workspace, exclusive_run

    continues = holds_demo_data(folder / workspace.DATA)
    settings = settings_for(folder, assignments, **DEMO_SETTINGS)
    _enter(folder)
    with exclusive_run():
        if not continues:
            say("Drawing the demo's clips and simulating their ratings…")
            write_demo_data(workspace.DATA)
        create_workspace(settings)
        run()


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    ratings: TableFile = None,
    prompts: TableFile = None,
    votes: TableFile = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
) -> None:
    """Make a workspace, copying in your tables and their media. Either table may come later."""
    from anialign.dataset.collection import FILES
    from anialign.flows.preparation import create_workspace, exclusive_run

    settings, given = settings_for(folder, assignments, file), {"ratings": ratings, "votes": votes, "prompts": prompts}
    for kind, path in given.items():
        if path and (folder / FILES[kind]).exists():
            raise UserError(f"{folder / FILES[kind]} exists, and is never overwritten. Use `anialign dataset add`.")
    tables = checked_tables(given, settings)
    home = _enter(folder)
    with exclusive_run():
        create_workspace(settings)
        if tables:
            add_to_workspace(tables, settings)
    print(f"{home} is ready. Run `anialign run` in it.")


def run(
    target: Annotated[str | None, Argument(metavar="[STAGE]", help="Stop after this stage.")] = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say which stages would run and why; change nothing.")] = False,
    rounds: Annotated[int, Option(min=1, help="Align again from each promoted adapter, up to this round.")] = 1,
) -> None:
    """In a workspace: run the pipeline, skipping what is finished."""
    from anialign.files import read_json
    from anialign.flows.graph import out_of_date, stages_up_to
    from anialign.flows.preparation import configure_prefect, exclusive_run, prepare_run, restored_afterwards
    from anialign.flows.rounds import next_round

    workspace.require_workspace()
    if target and rounds > 1:
        raise UserError("A round needs every stage. Leave out the stage, or --rounds.")
    settings = settings_for(Path(), assignments, file)
    with exclusive_run():
        stages = stages_up_to(target)
        if dry_run:
            with restored_afterwards():
                prepare_run(settings)
                reasons = out_of_date(stages)
            print("\n".join(f"{name}: {reason}" for name, reason in reasons.items()) or "Everything is up to date.")
            return
        while True:
            prepare_run(settings)
            if out_of_date(stages):
                configure_prefect()
                from anialign.flows.pipeline import pipeline

                pipeline(settings, target)
            else:
                say("Everything is up to date.")
            if rounds == 1 or not (following := next_round(settings, rounds)):
                break
            settings = following
    if any(each.name == "evaluate" for each in stages):
        from anialign.report.summary import summary

        print(summary(read_json(workspace.EVALUATION)))
        print(f"Report: {workspace.REPORT_PAGE.resolve()}")


def up(
    prefect_port: Annotated[int, Option(min=1, max=65535)] = 4200,
    mlflow_port: Annotated[int, Option(min=1, max=65535)] = 5000,
) -> None:
    """In a workspace: start Prefect (server, deployments, workers) and MLflow on loopback."""
    from anialign.flows.services import serve

    workspace.require_workspace()
    settings_for(Path(), None)
    serve(prefect_port, mlflow_port)


def stage(name: str, item: Annotated[str | None, Argument()] = None) -> None:
    """Run one stage, whatever its state. This is the command that dvc.yaml calls."""
    workspace.require_workspace()
    import_module(f"anialign.tasks.{name}").run(settings_for(Path(), None), *([item] if item else []))


def checked_tables(given: dict[str, Path | None], settings: "Settings") -> dict[str, "Table"]:
    """They stay readable from another working directory."""
    from anialign.dataset.checks import checked_file
    from anialign.dataset.table import refuse_problems

    tables = {kind: checked_file(kind, path, settings) for kind, path in given.items() if path}
    refuse_problems(*tables.values())
    for table in tables.values():
        table.media = (table.media or table.path.parent).absolute()
    return tables


def add_to_workspace(tables: dict[str, "Table"], settings: "Settings") -> None:
    from anialign.dataset.importing import add_tables
    from anialign.flows.graph import record_data_version
    from anialign.flows.preparation import exclusive_run

    with exclusive_run():
        add_tables(tables, settings)
        record_data_version()


def settings_for(
    folder: Path, assignments: list[str] | None, file: str | None = None, **defaults: object
) -> "Settings":
    from anialign.models.generator.source import Source
    from anialign.params import anchored, parse_assignments, read_changes, read_settings
    from anialign.settings import Settings

    path = folder / workspace.PARAMS
    settings = (read_settings(path) if path.exists() else Settings()).changed(defaults)
    if file:
        settings = settings.changed(anchored(read_changes(file), Path(file).parent, folder), file)
    changes = anchored(parse_assignments(assignments or []), Path(), folder)
    settings = settings.changed(changes)
    if file or "generator" in changes:
        with chdir(folder if folder.is_dir() else "."):
            Source(settings.generator)
    return settings


def _enter(folder: Path) -> Path:
    from anialign.flows.preparation import refuse_foreign_project

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{folder}: it cannot be made a workspace ({error.strerror}).") from error
    os.chdir(folder)
    refuse_foreign_project()
    return Path.cwd()
