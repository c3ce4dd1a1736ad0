"""The flow: each stage of `dvc.yaml` as a Prefect task that runs through DVC."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment
from prefect.settings import get_current_settings
from prefect.states import Completed, State

from anialign import workspace
from anialign.config.params import read_settings
from anialign.config.settings import Compute, Settings
from anialign.data.rollback import restored_on_failure
from anialign.errors import RunError, UserError
from anialign.flows.dispatch import end_abandoned_runs, run_on_workers
from anialign.flows.form import Form
from anialign.flows.graph import Stage, out_of_date, repository, stages_up_to
from anialign.flows.idle import finish_if_idle
from anialign.flows.outcome import outcome_markdown
from anialign.flows.pending_settings import kept_if_finished, put_back_abandoned
from anialign.flows.preparation import prepare_run
from anialign.flows.running import run_here
from anialign.flows.states import ends_in_state, raise_for_state, report
from anialign.flows.upgrade import upgrade_workspace
from anialign.io.progress import say
from anialign.tasks.runtime.delivery import close_abandoned, delivering_for_stages
from anialign.tasks.runtime.interruption import interruptible
from anialign.tasks.runtime.preflight import preflight
from anialign.workspace.locking import exclusive_run


def run_pipeline(form: Form, up_to: str | None, on_workers: bool) -> None:
    """Run the flow from the terminal, and raise the error that it ends with."""
    if not get_current_settings().api.url:
        from anialign.flows.prefect_server import TemporaryServer

        TemporaryServer().start()
    raise_for_state(pipeline(form, up_to, on_workers, return_state=True))


@flow(name="anialign")
@ends_in_state
def pipeline(settings: Form, up_to: str | None = None, on_workers: bool = True) -> None:
    """Aligns the generator with the ratings. Finished stages are skipped.

    Args:
        settings: What you change here is written to params.yaml, and stays there if the run finishes.
        up_to: The last stage to run. Empty runs them all.
        on_workers: Send the GPU stages to the work pool `gpu`.
    """
    with interruptible(), exclusive_run(), ExitStack() as stack:
        end_abandoned_runs()
        close_abandoned()
        stack.enter_context(delivering_for_stages())
        # The terminal has done this for a run that stays on its machine.
        if deployment.id or on_workers:
            put_back_abandoned(report)
            upgrade_workspace(report)
            wanted = settings.applied_to(read_settings(workspace.PARAMS))
            stack.enter_context(kept_if_finished(wanted, report))
            prepare_run(wanted, report)
            preflight(wanted, out_of_date(stages_up_to(up_to)), on_workers)
        _run_stages(read_settings(workspace.PARAMS), up_to, on_workers)


def _run_stages(settings: Settings, up_to: str | None, on_workers: bool) -> None:
    finished: dict[str, State] = {}
    stages = stages_up_to(up_to)
    for stage in stages:
        if finish_if_idle(stage):
            continue
        reproduce_stage = reproduce.with_options(name=stage.part, task_run_name=stage.name, tags=[stage.pool])
        earlier = [finished[name] for name in stage.needs if name in finished]
        workers = settings.compute if on_workers and stage.pool == "gpu" else None
        finished[stage.name] = reproduce_stage(stage, workers, wait_for=earlier, return_state=True)
        raise_for_state(finished[stage.name])
    if any(stage.name == "evaluate" for stage in stages):
        create_markdown_artifact(outcome_markdown(registered="register" in finished), "evaluation")


@task(cache_policy=NO_CACHE)
@ends_in_state
def reproduce(stage: Stage, workers: Compute | None) -> State:
    if not out_of_date([stage]):
        return Completed(name="Cached")
    start = time.monotonic()
    say(f"▸ {stage.name}")
    with _reward_kept_on_failure() if stage.name == "reward" else nullcontext():
        if workers:
            run_on_workers(stage.name, workers)
        else:
            run_here(stage.name)
    say(f"  done in {time.monotonic() - start:.0f} s")
    return Completed()


@contextmanager
def _reward_kept_on_failure() -> Iterator[None]:
    """DVC deletes a stage's outputs before it runs, and `anialign score` and the rating page read this one's."""
    with restored_on_failure(workspace.REWARD_REPORT):
        try:
            yield
        except UserError, RunError:
            # The stage's own error says more than that the cache has no earlier reward.
            with suppress(UserError), repository() as repo:
                repo.checkout(["reward"], force=True)
            raise
