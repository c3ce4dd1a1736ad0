"""Sends a stage to the workers of the `gpu` pool, and sees it through."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import httpx
from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import Log, StateType
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling, Crashed, State

from anialign import workspace
from anialign.config.settings import Compute
from anialign.errors import RunError, UserError
from anialign.flows import transfer
from anialign.flows.mirror import Mirror
from anialign.flows.preparation import identity
from anialign.flows.running import STAGE_LOGGER, StageOutput
from anialign.flows.states import raise_for_state
from anialign.flows.worker import SECONDS_BETWEEN_LOOKS, Order, state_of
from anialign.io.progress import say
from anialign.models.work_queue import WHOLE, Shard
from anialign.tasks.runtime.outputs import restore_store

DEPLOYMENT = "anialign-stage/gpu"
SPREAD = ("features", "calibrate", "generate", "score", "evaluate")
ATTEMPTS = 3
# Prefect sends none more often.
HEARTBEAT_SECONDS = 30
SILENT_SECONDS = max(float(os.environ.get("ANIALIGN_WORKER_SILENCE", "120")), 1.5 * HEARTBEAT_SECONDS)
SECONDS_FOR_THE_REST = 10
# A dead worker never answers, so this is short. A live one goes on saving after it.
SECONDS_TO_CANCEL = 20


def run_on_workers(stage: str, compute: Compute) -> None:
    order = Order(stage=stage, workspace=identity(), folder=str(Path.cwd()), shared_cache=compute.workers > 1)
    if compute.remote:
        order.parcel, order.shared_cache = transfer.pack(stage, compute.remote), True
        # A pilot's clips, say.
        mirror = Mirror(order.workspace, compute.remote, (workspace.SAMPLES,))
        mirror.download()
        mirror.upload()
    if stage in SPREAD and compute.workers > 1:
        # Workers on one file system each go through all the work, and claim what no other has in hand.
        shards = [Shard(number, compute.workers) if compute.remote else WHOLE for number in range(compute.workers)]
        children = [Child(order.model_copy(update={"shard": str(shard)})) for shard in shards]
        _see_through(children, one_is_enough=not compute.remote)
    _see_through([Child(order)])
    if compute.remote and order.parcel:
        transfer.pull_results(stage, order.parcel, compute.remote)
        mirror.download()
        restore_store()


def end_abandoned_runs() -> None:
    """End the workspace's other unfinished runs. This run holds its lock, so they were killed or are orphans."""
    tag, states = _tag(), [StateType.SCHEDULED, StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    unfinished = filters.FlowRunFilter.model_validate({"tags": {"all_": [tag]}, "state": {"type": {"any_": states}}})
    with get_client(sync_client=True) as client:
        # A retried or copied run has the tag before it starts, and may be this one or be waiting its turn.
        abandoned = [
            run
            for run in client.read_flow_runs(flow_run_filter=unfinished)
            if str(run.id) != flow_run.id and (run.work_pool_name == "gpu" or run.state_type not in states[:2])
        ]
        client.update_flow_run(flow_run.id, tags={*flow_run.tags, tag})
    _stop([run.id for run in abandoned if run.work_pool_name == "gpu"], "A later run took over the workspace.")
    for run in abandoned:
        _force(run.id, Crashed(message="A later run took over the workspace."))


@dataclass
class Child:
    order: Order
    attempts: int = 0
    run: Any = None
    last_heartbeat: str | None = None
    heard_at: float = field(default_factory=time.monotonic)
    shown: set[UUID] = field(default_factory=set)
    last_logged: datetime | None = None

    def __post_init__(self) -> None:
        self.output = StageOutput(self.order.stage)

    def start(self) -> None:
        self.attempts += 1
        try:
            self.run = run_deployment(
                DEPLOYMENT,
                parameters={"order": self.order.model_dump()},
                timeout=0,
                job_variables={"env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS)}},
                tags=[_tag()],
                idempotency_key=uuid4().hex,
            ).id  # type: ignore[union-attr]
        except ObjectNotFound as error:
            raise UserError(f"Prefect has no deployment {DEPLOYMENT}. Run `anialign up` first.") from error
        # The next worker's clock may be behind the last one's.
        self.last_logged = None
        self.output.show("sent to the gpu pool")

    def finished(self) -> bool:
        state = state_of(self.run)
        self.relay()
        if state.is_scheduled():
            self.heard_at = time.monotonic()
        if state.is_crashed() or (not state.is_final() and self._is_silent()):
            _force(self.run, Crashed(message="Its worker fell silent."))
            if self.attempts == ATTEMPTS:
                raise RunError(f"{self.order.stage} lost its worker {ATTEMPTS} times.")
            self.output.show("A worker was lost. Another goes on from what it had finished.")
            self.start()
        elif state.is_final():
            raise_for_state(state)
            self.output.complete()
        return state.is_completed()

    def relay(self) -> None:
        """Show the lines that the child's stage has written since the last call, as if it ran here."""
        since = {"flow_run_id": {"any_": [self.run]}, "timestamp": {"after_": self.last_logged}}
        wanted = filters.LogFilter.model_validate(since)
        logs: list[Log] = []
        with get_client(sync_client=True) as client:
            while page := client.read_logs(wanted, offset=len(logs)):
                logs += page
        for log in logs:
            if log.name.endswith(f".{STAGE_LOGGER}") and log.id not in self.shown:
                self.shown.add(log.id)
                self.last_logged, self.heard_at = log.timestamp, time.monotonic()
                self.output.show(log.message)

    def _is_silent(self) -> bool:
        """Whether the run has sent no heartbeat for too long. Prefect leaves the run of a dead worker `Running`."""
        wanted = {
            "event": {"name": ["prefect.flow-run.heartbeat"]},
            "resource": {"id": [f"prefect.flow-run.{self.run}"]},
        }
        with get_client(sync_client=True) as client:
            answer = client.request("POST", "/events/filter", json={"filter": wanted, "limit": 1})
        # Only a change counts, since the worker's clock may differ from ours.
        for heartbeat in answer.json()["events"]:
            if heartbeat["id"] != self.last_heartbeat:
                self.last_heartbeat, self.heard_at = heartbeat["id"], time.monotonic()
        return time.monotonic() - self.heard_at > SILENT_SECONDS


def _see_through(children: Sequence[Child], one_is_enough: bool = False) -> None:
    """Wait for the children. With `one_is_enough`, those that do not end soon after the first are stopped."""
    waiting, deadline = list(children), float("inf")
    try:
        for child in waiting:
            child.start()
        while waiting and time.monotonic() < deadline:
            time.sleep(1)
            try:
                waiting = [child for child in waiting if not child.finished()]
            except httpx.HTTPError:
                say("  Prefect's server does not answer. The workers go on meanwhile.")
                for child in waiting:
                    child.heard_at = time.monotonic()
            if one_is_enough and len(waiting) < len(children):
                deadline = min(deadline, time.monotonic() + SECONDS_FOR_THE_REST)
    finally:
        started = [child for child in waiting if child.run]
        with suppress(httpx.HTTPError):
            _stop([child.run for child in started], "Its parent has ended, or needs it no more.")
            for child in started:
                child.relay()


def _stop(runs: Sequence[UUID], message: str) -> None:
    """Cancel the runs, and give their workers time to save their work. A dead worker's run has to be ended for it."""
    for run in runs:
        _force(run, Cancelled(message=message) if state_of(run).is_scheduled() else Cancelling(message=message))
    deadline = time.monotonic() + SECONDS_BETWEEN_LOOKS + SECONDS_TO_CANCEL
    while time.monotonic() < deadline and not all(state_of(run).is_final() for run in runs):
        time.sleep(0.5)
    for run in runs:
        _force(run, Cancelled(message=message))


def _force(run: UUID, state: State) -> None:
    if not state_of(run).is_final():
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(run, state, force=True)


def _tag() -> str:
    return f"workspace:{identity()}"
