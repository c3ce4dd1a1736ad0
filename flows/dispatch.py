"""Sends a stage to the workers of the `gpu` pool, and sees it through."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx
from prefect import get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Crashed
from prefect.variables import Variable

from anialign import workspace
from anialign.errors import RunError, UserError
from anialign.flows import transfer
from anialign.flows.preparation import identity
from anialign.flows.worker import SECONDS_BETWEEN_BEATS, Order, beat_name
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
        mirror = transfer.Mirror(order.workspace, compute.remote, (workspace.SAMPLES,))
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
        for run in (abandoned := client.read_flow_runs(flow_run_filter=unfinished)):
            client.set_flow_run_state(run.id, Crashed(message="A later run took over the workspace."), force=True)
        client.update_flow_run(flow_run.id, tags=[*flow_run.tags, tag])
    if any(run.work_pool_name == "gpu" for run in abandoned):
        time.sleep(SECONDS_BETWEEN_BEATS + GRACE_SECONDS + 2)


@dataclass
class Child:
    order: Order
    attempts: int = 0
    run: Any = None
    last_beat: object = None
    heard_at: float = field(default_factory=time.monotonic)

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
        say(f"  sent to the gpu pool{f', share {self.order.share}' if self.order.share else ''}")

    def finished(self) -> bool:
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(self.run).state
        assert state is not None
        if state.is_scheduled() or (beat := Variable.get(beat_name(self.run))) != self.last_beat:
            self.last_beat, self.heard_at = None if state.is_scheduled() else beat, time.monotonic()
        if state.is_completed():
            self._forget()
        elif state.is_crashed() or (not state.is_final() and time.monotonic() - self.heard_at > SILENT_SECONDS):
            self.end(Crashed(message="Its worker fell silent."))
            if self.attempts == ATTEMPTS:
                raise RunError(f"{self.order.stage} lost its worker {ATTEMPTS} times.")
            say("  A worker was lost. Another goes on from what it had finished.")
            self.start()
        elif state.is_final():
            kind = UserError if "UserError" in (state.message or "") else RunError
            raise kind(
                f"{self.order.stage} ended as {state.name} on its worker: {state.message} See its run in Prefect."
            )
        return state.is_completed()

    def end(self, state: Any) -> None:
        """The child watches its own state, and stops its stage."""
        with get_client(sync_client=True) as client:
            if self.run and not client.read_flow_run(self.run).state.is_final():  # type: ignore[union-attr]
                client.set_flow_run_state(self.run, state, force=True)
        self._forget()

    def results(self) -> Any:
        own = filters.ArtifactFilter.model_validate({"flow_run_id": {"any_": [self.run]}, "type": {"any_": ["result"]}})
        with get_client(sync_client=True) as client:
            data = client.read_artifacts(artifact_filter=own)[0].data
        return json.loads(data) if isinstance(data, str) else data

    def _forget(self) -> None:
        Variable.unset(beat_name(self.run))


def _see_through(children: Sequence[Child]) -> None:
    waiting = list(children)
    try:
        for child in waiting:
            child.start()
        while waiting:
            time.sleep(1)
            try:
                waiting = [child for child in waiting if not child.finished()]
            except httpx.TransportError:
                say("  Prefect's server does not answer. The workers go on meanwhile.")
                for child in waiting:
                    child.heard_at = time.monotonic()
    finally:
        for child in waiting:
            child.end(Cancelled(message="Its parent has ended."))


def _tag() -> str:
    return f"workspace:{identity()}"
