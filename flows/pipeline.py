"""The flow: each stage of `dvc.yaml` as a Prefect task that runs through DVC."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from anialign import workspace
from anialign.environment import KEEP_FREED_MEMORY
from anialign.errors import RunError, UserError
from anialign.files import read_json
from anialign.flows.graph import Stage, out_of_date, stages_up_to
from anialign.flows.preparation import exclusive_run, prepare_run
from anialign.flows.processes import stop_trees
from anialign.params import read_settings
from anialign.progress import say
from anialign.report.summary import summary
from anialign.settings import Settings

# DVC exits with 255 whatever went wrong, and names the stage's own status only in this line.
STAGE_FAILED = re.compile(r"ERROR: failed to reproduce .* exited with (-?\d+)")


@flow(name="anialign")
def pipeline(settings: Settings, up_to: str | None = None) -> None:
    """Aligns the generator with the ratings. Finished stages are skipped.

    Args:
        settings: Written to params.yaml before the run.
        up_to: The last stage to run. Empty runs them all.
    """
    with exclusive_run():
        prepare_run(read_settings(workspace.PARAMS).changed(settings.model_dump(exclude_unset=True), "settings"))
        finished: dict[str, State] = {}
        for stage in stages_up_to(up_to):
            reproduce_stage = reproduce.with_options(name=stage.part, task_run_name=stage.name, tags=[stage.pool])
            earlier = [finished[name] for name in stage.needs]
            finished[stage.name] = reproduce_stage(stage, wait_for=earlier, return_state=True)
            finished[stage.name].result()
        if "evaluate" in finished:
            create_markdown_artifact(f"```\n{summary(read_json(workspace.EVALUATION))}\n```", "evaluation")


@task(cache_policy=NO_CACHE)
def reproduce(stage: Stage) -> State:
    if not out_of_date([stage]):
        return Completed(name="Cached")
    start = time.monotonic()
    say(f"▸ {stage.name}")
    command = [sys.executable, "-m", "dvc", "repro", "--single-item", stage.name]
    environment = KEEP_FREED_MEMORY | workspace.command_environment()
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace", env=environment
    ) as process:
        try:
            assert process.stderr is not None
            status = _relay(process.stderr)
            process.wait()
        finally:
            # On Ctrl-C, or when the run is cancelled in the UI.
            stop_trees([process])
    if status == 2:
        raise UserError(f"{stage.name} refused its input; the reasons are above.")
    if process.returncode:
        raise RunError(f"{stage.name} failed with exit status {status or process.returncode}.")
    say(f"  done in {time.monotonic() - start:.0f} s")
    return Completed()


def _relay(lines: Iterator[str]) -> int | None:
    """Shows the stage's progress in the terminal and the UI. Returns its exit status if it failed."""
    status, logger = None, get_run_logger()
    for line in filter(None, map(str.rstrip, lines)):
        if failure := STAGE_FAILED.match(line):
            status = int(failure[1])
        else:
            say(f"  {line}")
            logger.info(line)
    return status
