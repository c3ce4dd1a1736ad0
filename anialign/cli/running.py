"""Commands that run the pipeline, or serve it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from anialign import workspace
from anialign.cli.workspaces import Assignments, SettingsFile, settings_for
from anialign.errors import UserError
from anialign.files import read_json
from anialign.progress import say

if TYPE_CHECKING:
    from anialign.settings import Settings


def run(
    target: Annotated[str | None, Argument(metavar="[STAGE]", help="Stop after this stage.")] = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would run, why, and what it needs.")] = False,
    pilot: Annotated[int | None, Option(metavar="N", min=1, help="Try N prompts, and project the cost.")] = None,
    rounds: Annotated[int, Option(min=1, help="Align again from each promoted adapter, up to this round.")] = 1,
    on_workers: Annotated[bool, Option("--on-workers", help="Send GPU stages to PREFECT_API_URL's gpu pool.")] = False,
) -> None:
    """In a workspace: run the pipeline, skipping what is finished."""
    from anialign.flows.graph import stages_up_to
    from anialign.flows.outcome import outcome
    from anialign.flows.rounds import next_round
    from anialign.locking import exclusive_run

    workspace.require_workspace()
    if sum(map(bool, (target, pilot, rounds > 1))) > 1:
        raise UserError("A stage, --pilot and --rounds do not go together. Keep one.")
    settings = settings_for(Path(), assignments, file)
    with exclusive_run():
        if dry_run:
            return _dry_run(settings, target)
        if pilot:
            return _pilot(settings, pilot, on_workers)
        _run_flow(settings, target, on_workers)
        while rounds > 1 and (following := next_round(settings, rounds)):
            _run_flow(settings := following, target, on_workers)
    if target is None or any(each.name == "evaluate" for each in stages_up_to(target)):
        print(outcome(registered=target in (None, "register")))
        print(f"Report: {workspace.REPORT_PAGE.resolve()}")
    return None


def up(
    prefect_port: Annotated[int, Option(min=1, max=65535)] = 4200,
    mlflow_port: Annotated[int, Option(min=1, max=65535)] = 5000,
    gpu_worker: Annotated[bool, Option(help="Serve the gpu pool on this machine too.")] = True,
) -> None:
    """In a workspace: start Prefect (server, deployments, workers) and MLflow on loopback."""
    from anialign.flows.services import serve

    workspace.require_workspace()
    settings_for(Path(), None)
    serve(prefect_port, mlflow_port, gpu_worker)


def worker(folder: Annotated[Path, Argument(metavar="DIR", help="For its files, where it shares a remote.")]) -> None:
    """Serve the gpu pool of the Prefect server that PREFECT_API_URL names."""
    from anialign.flows.services import work

    work(folder)


def stage(arguments: list[str], share: str | None = None) -> None:
    """Run one stage, whatever its state. This is the command that dvc.yaml calls."""
    from anialign.params import read_settings
    from anialign.shares import Share
    from anialign.tasks.launching import launch

    workspace.require_workspace()
    launch(read_settings(workspace.PARAMS), arguments, Share.parse(share) if share else None)


def _run_flow(settings: "Settings", target: str | None, on_workers: bool) -> None:
    from anialign.flows.graph import out_of_date, stages_up_to
    from anialign.flows.preparation import configure_prefect, prepare_run
    from anialign.tasks.delivery import delivering

    stages = stages_up_to(target)
    # A worker may still be at a killed run's stage, which only the flow can stop.
    if not on_workers:
        prepare_run(settings)
        if not out_of_date(stages):
            with delivering():
                return say("Everything is up to date.")
    configure_prefect()
    from anialign.flows.pipeline import pipeline, prefect_server

    with prefect_server():
        return pipeline(settings, target, on_workers)


def _dry_run(settings: "Settings", target: str | None) -> None:
    from anialign.flows.graph import out_of_date, stages_up_to
    from anialign.flows.preparation import prepare_run, restored_afterwards
    from anialign.tasks.workload import described

    stages = stages_up_to(target)
    with restored_afterwards():
        prepare_run(settings)
        reasons = out_of_date(stages)
    print("\n".join(f"{name}: {reason}" for name, reason in reasons.items()) or "Everything is up to date.")
    if reasons.keys() & {"generate", "finetune@gapo", "evaluate"}:
        print(f"\n{described(settings)}")


def _pilot(settings: "Settings", count: int, on_workers: bool) -> None:
    import subprocess
    import sys

    from anialign.errors import Reported
    from anialign.processes import child_environment
    from anialign.report.summary import pilot_summary
    from anialign.tasks.delivery import delivering

    if on_workers:
        raise UserError("A pilot times the machine that it runs on. Run it on a GPU machine, or set compute.launcher.")
    _run_flow(settings, "calibrate", on_workers)
    say("▸ pilot")
    with delivering():
        if status := subprocess.call(
            [sys.executable, "-m", "anialign", "stage", "pilot", str(count)], env=child_environment()
        ):
            raise Reported(status)
    print(pilot_summary(read_json(workspace.PILOT_REPORT)))
