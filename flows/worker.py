"""The flow that a worker of the `gpu` pool runs: one stage, or one share of it, for a parent on any machine."""

import os
import time
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from typing import Any

import httpx
from prefect import flow, get_client
from prefect.artifacts import Artifact
from prefect.exceptions import PrefectException
from prefect.runtime import flow_run
from prefect.variables import Variable
from pydantic import BaseModel

from anialign.errors import UserError
from anialign.flows import transfer
from anialign.flows.preparation import identity
from anialign.flows.running import run_here
from anialign.processes import meanwhile
from anialign.shares import Share
from anialign.tasks.delivery import delivering
from anialign.workspace import WORKER_HOME

SECONDS_BETWEEN_BEATS = 3


class Order(BaseModel):
    stage: str
    share: str | None = None
    workspace: str
    """The parent's identity."""
    folder: str
    """The parent's workspace, for a worker that shares its file system."""
    parcel: dict[str, Any] | None = None
    """For a worker that shares only a remote."""
    shared_cache: bool = False


@flow(name="anialign-stage", flow_run_name="{order.stage}")
def stage_flow(order: Order) -> None:
    """Started by the pipeline, and not by hand."""
    run, ended = flow_run.id, []

    def beat() -> None:
        """Prefect leaves the run of a dead worker `Running`, so the parent listens for this."""
        with suppress(httpx.HTTPError, PrefectException), get_client(sync_client=True) as client:
            Variable.set(beat_name(run), time.time(), overwrite=True)
            if not client.read_flow_run(run).state.is_running():  # type: ignore[union-attr]
                ended.append(True)

    with ExitStack() as stack:
        stack.enter_context(meanwhile(beat, SECONDS_BETWEEN_BEATS))
        stack.enter_context(chdir(_folder(order)))
        if order.parcel:
            transfer.unpack(order.stage, order.parcel)
            stack.enter_context(transfer.Mirror(order.workspace).kept_up())
            stack.enter_context(delivering())
        elif identity() != order.workspace:
            raise UserError(
                f"{order.folder} is another workspace on this worker. Share the folder, or set compute.remote."
            )
        transfer.refuse_other_code()
        cache = {"ANIALIGN_CACHE": str(transfer.SHARED_CACHE.absolute())} if order.shared_cache else {}
        run_here(order.stage, Share.parse(order.share) if order.share else None, lambda: bool(ended), cache)
        if order.parcel and not order.share:
            Artifact(type="result", description="Its entry in dvc.lock", data=transfer.results_of(order.stage)).create()


def beat_name(run: object) -> str:
    return f"anialign-beat-{run}"


def _folder(order: Order) -> Path:
    if not order.parcel:
        if not Path(order.folder).is_dir():
            raise UserError(f"This worker does not see {order.folder}. Mount it there, or set compute.remote.")
        return Path(order.folder)
    if WORKER_HOME not in os.environ or "MLFLOW_TRACKING_URI" not in os.environ:
        raise UserError("With compute.remote, start the worker by `anialign worker DIR`, with MLFLOW_TRACKING_URI set.")
    # Its own folder for each workspace, since files there are overwritten.
    folder = Path(os.environ[WORKER_HOME]) / Path(order.workspace).name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
