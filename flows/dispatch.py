"""Sends a stage to the workers of the `gpu` pool, and sees it through."""

import json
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
from prefect.states import Cancelled, Crashed, State
from prefect.variables import Variable

from anialign import workspace
from anialign.errors import RunError, UserError
from anialign.flows import transfer
from anialign.flows.mirror import Mirror
from anialign.flows.preparation import identity
from anialign.flows.running import STAGE_LOGGER, StageOutput
from anialign.flows.states import raise_for_state
from anialign.flows.worker import SECONDS_BETWEEN_BEATS, Order, beat_name, state_of
from anialign.processes import GRACE_SECONDS
from anialign.progress import say
from anialign.settings import Compute
from anialign.shares import Share

DEPLOYMENT = "anialign-stage/gpu"
SPREAD = ("features", "calibrate", "generate", "score", "evaluate")
ATTEMPTS = 3
SILENT_SECONDS = float(os.environ.get("ANIALIGN_WORKER_SILENCE", "120"))


def run_on_workers(stage: str, compute: Compute) -> None:
    order = Order(stage=stage, workspace=identity(), folder=str(Path.cwd()), shared_cache=compute.workers > 1)
    if compute.remote:
        order.parcel, order.shared_cache = transfer.pack(stage, compute.remote), True
        # A pilot's clips, say.
        mirror = Mirror(order.workspace, compute.remote, (workspace.SAMPLES,))
        mirror.download()
        mirror.upload()
    if stage in SPREAD and compute.workers > 1:
        shares = (Share(number, compute.workers) for number in range(compute.workers))
        _see_through([Child(order.model_copy(update={"share": str(share)})) for share in shares])
    _see_through([child := Child(order)])
    if compute.remote:
        transfer.merge(stage, child.results(), compute.remote)
        mirror.download()


def end_abandoned_runs() -> None:
    """This run holds the workspace's lock, so any other that counts as running there was killed, or is an orphan."""
    tag, states = _tag(), [StateType.SCHEDULED, StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    unfinished = filters.FlowRunFilter.model_validate({"tags": {"all_": [tag]}, "state": {"type": {"any_": states}}})
    with get_client(sync_client=True) as client:
        # A retried or copied run has the tag before it starts, and may be this one or be waiting its turn.
        abandoned = [
            run
            for run in client.read_flow_runs(flow_run_filter=unfinished)
            if str(run.id) != flow_run.id and (run.work_pool_name == "gpu" or run.state_type not in states[:2])
        ]
        for run in abandoned:
            client.set_flow_run_state(run.id, Crashed(message="A later run took over the workspace."), force=True)
        client.update_flow_run(flow_run.id, tags={*flow_run.tags, tag})
    _wait_until_stopped([run.id for run in abandoned])


@dataclass
class Child:
    order: Order
    attempts: int = 0
    run: Any = None
    last_beat: object = None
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
                tags=[_tag()],
                idempotency_key=uuid4().hex,
            ).id  # type: ignore[union-attr]
        except ObjectNotFound as error:
            raise UserError(f"Prefect has no deployment {DEPLOYMENT}. Run `anialign up` first.") from error
        # The next worker's clock may be behind the last one's.
        self.last_logged = None
        self.output.show(f"sent to the gpu pool{f', share {self.order.share}' if self.order.share else ''}")

    def finished(self) -> bool:
        state = state_of(self.run)
        self.relay()
        if state.is_scheduled() or (beat := Variable.get(beat_name(self.run))) != self.last_beat:
            self.last_beat, self.heard_at = None if state.is_scheduled() else beat, time.monotonic()
        if state.is_crashed() or (not state.is_final() and time.monotonic() - self.heard_at > SILENT_SECONDS):
            self.end(Crashed(message="Its worker fell silent."))
            Variable.unset(beat_name(self.run))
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
                self.last_logged = log.timestamp
                self.output.show(log.message)

    def end(self, state: State) -> None:
        """Give the child's run a final state. The child watches for that, and stops its stage."""
        if not state_of(self.run).is_final():
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(self.run, state, force=True)

    def results(self) -> Any:
        own = filters.ArtifactFilter.model_validate({"flow_run_id": {"any_": [self.run]}, "type": {"any_": ["result"]}})
        with get_client(sync_client=True) as client:
            data = client.read_artifacts(artifact_filter=own)[0].data
        return json.loads(data) if isinstance(data, str) else data


def _see_through(children: Sequence[Child]) -> None:
    waiting = list(children)
    try:
        for child in waiting:
            child.start()
        while waiting:
            time.sleep(1)
            try:
                waiting = [child for child in waiting if not child.finished()]
            except httpx.HTTPError:
                say("  Prefect's server does not answer. The workers go on meanwhile.")
                for child in waiting:
                    child.heard_at = time.monotonic()
    finally:
        started = [child for child in waiting if child.run]
        with suppress(httpx.HTTPError):
            for child in started:
                child.end(Cancelled(message="Its parent has ended."))
            _wait_until_stopped([child.run for child in started])
            for child in started:
                child.relay()


def _wait_until_stopped(runs: Sequence[UUID]) -> None:
    """Wait while workers save the work of runs that have been ended. A worker beats until it has, unless it is dead."""
    beats, heard_at, deadline = None, time.monotonic(), time.monotonic() + SECONDS_BETWEEN_BEATS + GRACE_SECONDS
    while time.monotonic() < min(deadline, heard_at + 3 * SECONDS_BETWEEN_BEATS):
        before, beats = beats, [Variable.get(beat_name(run)) for run in runs]
        if not any(beats):
            return
        heard_at = heard_at if beats == before else time.monotonic()
        time.sleep(0.5)
    for run in runs:
        Variable.unset(beat_name(run))


def _tag() -> str:
    return f"workspace:{identity()}"
