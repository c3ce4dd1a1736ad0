"""The flow that a worker of the `gpu` pool runs: one stage, or prefetches for it, for a parent on any machine."""

import os
from collections.abc import Callable
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from threading import Event
from typing import Any

import httpx
from prefect import flow, get_client
from prefect.client.schemas.objects import StateType
from prefect.exceptions import PrefectException
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.states import Crashed, State
from pydantic import BaseModel

from anialign.errors import Interrupted, UserError
from anialign.flows import transfer
from anialign.flows.mirror import SHARED_CACHE, Mirror
from anialign.flows.preparation import identity
from anialign.flows.running import run_here
from anialign.flows.states import ends_in_state
from anialign.models.work_queue import Shard
from anialign.tasks.runtime.delivery import delivering_for_stages
from anialign.tasks.runtime.interruption import interruptible
from anialign.workspace import WORKER_HOME
from anialign.workspace.processes import periodically

SECONDS_BETWEEN_LOOKS = 3


class Order(BaseModel):
    stage: str
    shard: str | None = None
    """The part of the stage's work to prefetch. Without one, the stage runs through DVC."""
    workspace: str
    """The parent's identity."""
    folder: str
    """The parent's workspace, for a worker that shares its file system."""
    parcel: dict[str, Any] | None = None
    """What `transfer.pack` returns, for a worker that shares only a remote."""
    shared_cache: bool = False


@flow(name="anialign-stage", flow_run_name="{order.stage}")
@ends_in_state
def stage_flow(order: Order) -> State | None:
    """Runs one stage on a gpu worker. The pipeline starts it; do not start it by hand."""
    run, ended = flow_run.id, Event()

    def watch() -> None:
        """Notice that the parent has ended this run, or has given up on it."""
        with suppress(httpx.HTTPError, PrefectException):
            if not state_of(run).is_running():
                ended.set()

    try:
        with interruptible(), periodically(watch, SECONDS_BETWEEN_LOOKS):
            _carry_out(order, ended.is_set)
    except Interrupted:
        if state_of(run).type in (StateType.CANCELLING, StateType.CANCELLED):
            raise
        # No one cancelled it, so the parent is to replace it.
        return Crashed(message="Its worker was stopped.")
    finally:
        # The parent stops reading this run's log when its state is final.
        APILogHandler().flush()
    return None


def state_of(run: Any) -> State:
    with get_client(sync_client=True) as client:
        state = client.read_flow_run(run).state
    assert state is not None
    return state


def _carry_out(order: Order, unwanted: Callable[[], bool]) -> None:
    with chdir(_folder(order)), ExitStack() as stack:
        if order.parcel:
            transfer.unpack(order.stage, order.parcel)
            stack.enter_context(delivering_for_stages())
            stack.enter_context(Mirror(order.workspace).kept_up())
        elif identity() != order.workspace:
            raise UserError(
                f"{order.folder} is another workspace on this worker. Share the folder, or set compute.remote."
            )
        transfer.refuse_other_code()
        cache = {"ANIALIGN_CACHE": str(SHARED_CACHE.absolute())} if order.shared_cache else {}
        run_here(order.stage, Shard.parse(order.shard) if order.shard else None, unwanted, cache)
        if order.parcel and not order.shard:
            transfer.push_results(order.stage)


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
