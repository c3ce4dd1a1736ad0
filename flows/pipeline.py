"""The flow: each stage of `dvc.yaml` as a Prefect task that runs through DVC."""

import time
from contextlib import AbstractContextManager, nullcontext

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment
from prefect.settings import get_current_settings
from prefect.states import Completed, State

from anialign import workspace
from anialign.flows.dispatch import end_abandoned_runs, run_on_workers
from anialign.flows.graph import Stage, out_of_date, stages_up_to
from anialign.flows.outcome import outcome
from anialign.flows.preparation import prepare_run
from anialign.flows.running import run_here
from anialign.locking import exclusive_run
from anialign.params import read_settings
from anialign.processes import stopped_if_killed
from anialign.progress import say
from anialign.settings import Compute, Settings
from anialign.tasks.delivery import close_abandoned, delivering


def prefect_server() -> AbstractContextManager[None]:
    """Starts the temporary server that Prefect would, so that it can be stopped when this process is killed."""
    if get_current_settings().api.url:
        return nullcontext()
    from prefect.server.api.server import SubprocessASGIServer

    server = SubprocessASGIServer()
    server.start()
    assert server.server_process is not None
    return stopped_if_killed(server.server_process)


@flow(name="anialign")
def pipeline(settings: Settings, up_to: str | None = None, on_workers: bool = True) -> None:
    """Aligns the generator with the ratings. Finished stages are skipped.

    Args:
        settings: Written to params.yaml before the run.
        up_to: The last stage to run. Empty runs them all.
        on_workers: Send the GPU stages to the work pool `gpu`.
    """
    with exclusive_run(), delivering():
        end_abandoned_runs()
        # The terminal has done this for a run that stays on its machine.
        if deployment.id or on_workers:
            settings = read_settings(workspace.PARAMS).changed(settings.model_dump(exclude_unset=True), "settings")
            prepare_run(settings)
        close_abandoned()
        finished: dict[str, State] = {}
        for stage in stages_up_to(up_to):
            reproduce_stage = reproduce.with_options(name=stage.part, task_run_name=stage.name, tags=[stage.pool])
            earlier = [finished[name] for name in stage.needs]
            # An objective that is off only writes a note, which is not worth a place in the GPU queue.
            idle = stage.part == "finetune" and not getattr(settings.objectives, stage.name.partition("@")[2])
            workers = settings.compute if on_workers and stage.pool == "gpu" and not idle else None
            finished[stage.name] = reproduce_stage(stage, workers, wait_for=earlier, return_state=True)
            finished[stage.name].result()
        if "evaluate" in finished:
            create_markdown_artifact(f"```\n{outcome(registered='register' in finished)}\n```", "evaluation")


@task(cache_policy=NO_CACHE)
def reproduce(stage: Stage, workers: Compute | None) -> State:
    if not out_of_date([stage]):
        return Completed(name="Cached")
    start = time.monotonic()
    say(f"▸ {stage.name}")
    if workers:
        run_on_workers(stage.name, workers)
    else:
        run_here(stage.name)
    say(f"  done in {time.monotonic() - start:.0f} s")
    return Completed()
