"""Commands that make a workspace or work in one."""

import os
from collections.abc import Callable
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from anialign import workspace
from anialign.errors import UserError
from anialign.progress import say

if TYPE_CHECKING:
    from anialign.settings import Settings

Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting in params.yaml. Repeatable.")
]
SettingsFile = Annotated[
    str | None, Option("--settings", metavar="FILE|paper", help="Take settings from a YAML file, or the paper's.")
]


def demo(folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("demo"), assignments: Assignments = None) -> None:
    """Make a workspace with the drawn demo dataset, or continue in it, and run everything."""
    from anialign.demo.dataset import DEMO_SETTINGS, holds_demo_data, write_demo_data
    from anialign.flows.preparation import create_workspace, exclusive_run

    continues = holds_demo_data(folder / workspace.DATA)
    settings = _settings(folder, assignments, **DEMO_SETTINGS)
    _enter(folder)
    with exclusive_run():
        if not continues:
            say("Drawing the demo's clips and simulating their ratings…")
            write_demo_data(workspace.DATA)
        create_workspace(settings)
        run()


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    ratings: Annotated[Path | None, Option(metavar="FILE", help="A table with a row per clip and rater.")] = None,
    prompts: Annotated[Path | None, Option(metavar="FILE", help="A table of prompts and start images.")] = None,
    votes: Annotated[Path | None, Option(metavar="FILE", help="A table of votes between two clips.")] = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
) -> None:
    """Make a workspace, copying in your tables and their media. Either table may come later."""
    from anialign.dataset.checks import check_prompts, check_ratings, check_votes
    from anialign.dataset.importing import copy_table
    from anialign.dataset.table import Table, refuse_problems
    from anialign.flows.preparation import create_workspace, exclusive_run

    settings = _settings(folder, assignments, file)
    checks: dict[Path, tuple[Path | None, Callable[[Path], Table]]] = {
        workspace.RATINGS: (ratings, lambda path: check_ratings(path, settings.ratings.scale)),
        workspace.VOTES: (votes, check_votes),
        workspace.PROMPTS: (prompts, check_prompts),
    }
    for name, (given, _) in checks.items():
        if given and (folder / name).exists():
            raise UserError(f"{folder / name} exists, and is never overwritten. Edit it, or move it away first.")
    tables = {name: check(given) for name, (given, check) in checks.items() if given}
    refuse_problems(*tables.values())
    origin = Path.cwd()
    home = _enter(folder)
    with exclusive_run():
        with chdir(origin):
            for name, table in tables.items():
                copy_table(table, home / name)
        create_workspace(settings)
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
    settings = _settings(Path(), assignments, file)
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
    _settings(Path(), None)
    serve(prefect_port, mlflow_port)


def stage(name: str, item: Annotated[str | None, Argument()] = None) -> None:
    """Run one stage, whatever its state. This is the command that dvc.yaml calls."""
    workspace.require_workspace()
    import_module(f"anialign.tasks.{name}").run(_settings(Path(), None), *([item] if item else []))


def _settings(folder: Path, assignments: list[str] | None, file: str | None = None, **defaults: object) -> "Settings":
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
