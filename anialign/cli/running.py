"""Commands that run the pipeline, or serve it."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from anialign import workspace
from anialign.cli.workspaces import Assignments, SettingsFile, enter_folder, settings_for
from anialign.errors import UserError
from anialign.io.files import read_json
from anialign.io.progress import say
from anialign.tasks.runtime.interruption import interruptible

if TYPE_CHECKING:
    from anialign.config.settings import Settings


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("demo"),
    file: SettingsFile = None,
    assignments: Assignments = None,
) -> None:
    """Make a workspace with the drawn demo dataset, or continue in it, and run everything."""
    from anialign.demo.dataset import DEMO_SETTINGS, holds_demo_data, write_demo_data
    from anialign.flows.preparation import create_workspace
    from anialign.workspace.locking import exclusive_run

    continues = holds_demo_data(folder / workspace.DATA)
    # Going on keeps what the user has set, except that these ratings are always simulated.
    kept = continues and (folder / workspace.PARAMS).exists()
    settings = settings_for(
        folder, assignments, file, **{"ratings": DEMO_SETTINGS["ratings"]} if kept else DEMO_SETTINGS
    )
    enter_folder(folder)
    with exclusive_run():
        if not continues:
            say("Drawing the demo's clips and simulating their ratings…")
            write_demo_data(workspace.DATA)
        create_workspace(settings)
        run()


@interruptible()
def run(
    target: Annotated[str | None, Argument(metavar="[STAGE]", help="Stop after this stage.")] = None,
    file: SettingsFile = None,
    assignments: Assignments = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what a run would cost, what would run, and why.")] = False,
    pilot: Annotated[int | None, Option(metavar="N", min=1, help="Try N prompts, and project the cost.")] = None,
    budget: Annotated[
        str | None,
        Option(metavar="TIME", help="Fit the run to so much GPU time, such as 24h. `none` lifts the limits."),
    ] = None,
    rounds: Annotated[int, Option(min=1, help="Align again from each promoted adapter, up to this round.")] = 1,
    on_workers: Annotated[bool, Option("--on-workers", help="Send GPU stages to PREFECT_API_URL's gpu pool.")] = False,
) -> None:
    """In a workspace: run the pipeline, skipping what is finished."""
    from anialign.flows.graph import stages_up_to
    from anialign.flows.outcome import outcome
    from anialign.flows.pending_settings import put_back_abandoned
    from anialign.flows.rounds import begin_next_round
    from anialign.flows.upgrade import upgrade_workspace
    from anialign.workspace.locking import exclusive_run

    workspace.require_workspace()
    if sum(map(bool, (target, pilot, rounds > 1, budget))) > 1:
        raise UserError("A stage, --pilot, --budget and --rounds do not go together. Keep one.")
    with exclusive_run():
        put_back_abandoned()
        upgrade_workspace()
        settings = settings_for(Path(), assignments, file)
        if dry_run:
            return _dry_run(settings if budget is None else _fitted(settings, budget), target)
        if pilot:
            return _pilot(settings, pilot, on_workers)
        ran = _run_flow(settings, target, on_workers) if budget is None else _run_within(budget, settings, on_workers)
        if not ran:
            say("Everything is up to date.")
        while rounds > 1 and begin_next_round(rounds):
            _run_flow(settings_for(Path(), None), target, on_workers)
    if any(stage.name == "evaluate" for stage in stages_up_to(target)):
        print(outcome(registered=target in (None, "register")))
        print(f"Report: {workspace.REPORT_PAGE.resolve()}")
    return None


@interruptible()
def check(file: SettingsFile = None, assignments: Assignments = None) -> None:
    """In a workspace: find what would stop a run, by taking one prompt through every GPU stage for a few steps."""
    from anialign.flows.pending_settings import kept_if_finished, put_back_abandoned
    from anialign.flows.upgrade import upgrade_workspace
    from anialign.reports.summary import rehearsal_summary
    from anialign.tasks.runtime.plan import Plan
    from anialign.tasks.runtime.preflight import promotion_obstacles
    from anialign.workspace.locking import exclusive_run

    workspace.require_workspace()
    with exclusive_run():
        put_back_abandoned()
        upgrade_workspace()
        settings = settings_for(Path(), assignments, file)
        with kept_if_finished(settings):
            if not _rehearse(settings):
                return print("Nothing is in the way of training the reward. There are no prompts to rehearse on.")
    plan = Plan(settings)
    obstacles = promotion_obstacles(plan.prompts)
    return print("\n".join([rehearsal_summary(read_json(workspace.REHEARSAL)), *obstacles, "", plan.described()]))


def up(
    prefect_port: Annotated[int, Option(min=1, max=65535)] = 4200,
    mlflow_port: Annotated[int, Option(min=1, max=65535)] = 5000,
    gpu_worker: Annotated[bool, Option(help="Serve the gpu pool on this machine too.")] = True,
) -> None:
    """In a workspace: start Prefect (server, deployments, workers) and MLflow on loopback."""
    from anialign.flows.services import serve

    workspace.require_workspace()
    serve(prefect_port, mlflow_port, gpu_worker)


def worker(folder: Annotated[Path, Argument(metavar="DIR", help="For its files, where it shares a remote.")]) -> None:
    """Serve the gpu pool of the Prefect server that PREFECT_API_URL names."""
    from anialign.flows.services import work

    work(folder)


@interruptible()
def stage(arguments: list[str], shard: str | None = None) -> None:
    """Run one stage, whatever its state. This is the command that dvc.yaml calls."""
    from anialign.config.params import read_settings
    from anialign.models.work_queue import Shard
    from anialign.tasks.runtime.launching import launch

    workspace.require_workspace()
    if arguments[0] == "code":
        from anialign.flows.upgrade import upgrade_under_dvc

        upgrade_under_dvc()
    launch(read_settings(workspace.PARAMS), arguments, Shard.parse(shard) if shard else None)


def _run_flow(settings: Settings, target: str | None, on_workers: bool) -> bool:
    """Return whether there was anything to run."""
    from anialign.flows.form import Form
    from anialign.flows.graph import out_of_date, stages_up_to
    from anialign.flows.pending_settings import kept_if_finished
    from anialign.flows.preparation import configure_prefect, prepare_run
    from anialign.tasks.runtime.delivery import delivering
    from anialign.tasks.runtime.preflight import preflight

    stages, form = stages_up_to(target), Form.showing(settings_for(Path(), None), settings)
    with ExitStack() as stack:
        # A worker may still be at a killed run's stage, which only the flow can stop.
        if not on_workers:
            stack.enter_context(kept_if_finished(settings))
            prepare_run(settings)
            if not (pending := out_of_date(stages)):
                with delivering():
                    return False
            preflight(settings, pending)
        configure_prefect()
        from anialign.flows.pipeline import run_pipeline

        run_pipeline(form, target, on_workers)
    return True


def _run_within(budget: str, settings: Settings, on_workers: bool) -> bool:
    from anialign.flows.budgeting import BudgetedRun, budget_seconds, without_budget
    from anialign.flows.graph import stages_up_to
    from anialign.flows.pending_settings import kept_if_finished
    from anialign.flows.preparation import planned
    from anialign.tasks.runtime.plan import rehearsal_for

    if not (seconds := budget_seconds(budget)):
        return _run_flow(without_budget(settings), None, on_workers)
    budgeted = BudgetedRun(settings, seconds, on_workers)
    if budgeted.is_repeat and not planned(settings, stages_up_to()):
        return _run_flow(settings, None, on_workers)
    with kept_if_finished(settings), budgeted.charged():
        if not (on_workers or rehearsal_for(settings)):
            _rehearse(settings)
        budgeted.run(lambda chosen, last: _run_flow(chosen, last, on_workers))
    return True


def _fitted(settings: Settings, budget: str) -> Settings:
    from anialign.flows.budgeting import budget_seconds, fitted, without_budget

    return fitted(settings, seconds) if (seconds := budget_seconds(budget)) else without_budget(settings)


def _rehearse(settings: Settings) -> bool:
    """Make the quick checks, and rehearse. Return whether there was a prompt to do so on."""
    from anialign.flows.extra_stage import run_extra_stage
    from anialign.flows.preparation import prepare_run
    from anialign.tasks.runtime.delivery import reaching_mlflow
    from anialign.tasks.runtime.preflight import preflight

    prepare_run(settings)
    preflight(settings, workspace.stage_pools())
    with reaching_mlflow() as client:
        client.search_experiments(max_results=1)
    if workspace.PROMPTS.exists():
        run_extra_stage("rehearse")
    return workspace.PROMPTS.exists()


def _dry_run(settings: Settings, target: str | None) -> None:
    from anialign.flows.graph import stages_up_to
    from anialign.flows.preparation import planned
    from anialign.tasks.runtime.plan import Plan
    from anialign.tasks.runtime.preflight import check_prompts, promotion_obstacles

    reasons = planned(settings, stages_up_to(target))
    if "evaluate" in reasons or any(name.startswith(("generate", "finetune")) for name in reasons):
        check_prompts(settings)
        print(f"{(plan := Plan(settings)).described()}\n")
        for obstacle in promotion_obstacles(plan.prompts):
            say(obstacle)
    print("\n".join(f"{name}: {reason}" for name, reason in reasons.items()) or "Everything is up to date.")


def _pilot(settings: Settings, count: int, on_workers: bool) -> None:
    from anialign.flows.extra_stage import run_extra_stage
    from anialign.flows.pending_settings import kept_if_finished
    from anialign.reports.summary import pilot_summary

    if on_workers:
        raise UserError("A pilot times the machine that it runs on. Run it on a GPU machine, or set compute.launcher.")
    with kept_if_finished(settings):
        _run_flow(settings, "calibrate", on_workers)
        run_extra_stage("pilot", str(count))
    report = read_json(workspace.PILOT_REPORT)
    print(f"{pilot_summary(report)}\n{report['recommendation']}\nNext: {report['next_command']}")


COMMANDS = (demo, check, run, up, worker)
