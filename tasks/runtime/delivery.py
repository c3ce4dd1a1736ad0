"""Takes the stages' journals to MLflow. What cannot be delivered now waits for the next run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from anialign import workspace
from anialign.errors import RunError, without_passwords
from anialign.io.files import read_json, write_json
from anialign.io.progress import say
from anialign.workspace.processes import periodically

JOURNALS = workspace.WORK / "journals"
DELIVERY_LOCK = workspace.WORK / "delivery.lock"
EVENTS, SENT = "events.jsonl", "sent.json"
EXPERIMENT = "anialign"
SECONDS_BETWEEN = 10
LONGEST_NAME = 250


@contextmanager
def delivering() -> Iterator[None]:
    def quietly() -> None:
        with suppress(RunError):
            deliver()

    try:
        with periodically(quietly, SECONDS_BETWEEN):
            yield
    finally:
        try:
            deliver()
        except RunError as error:
            say(f"{error} The metrics wait in {JOURNALS}, and the next run sends them.")


@contextmanager
def delivering_for_stages() -> Iterator[None]:
    """Deliver for the stages that the block runs to their end, and leave none of them as running in MLflow."""
    with delivering():
        try:
            yield
        finally:
            close_abandoned()


def close_abandoned() -> None:
    """End the journals of killed stages. Call this only when no stage can be writing to one."""
    with FileLock(DELIVERY_LOCK):
        for events in JOURNALS.glob(f"*/{EVENTS}"):
            ending = {"time": round(events.stat().st_mtime * 1000), "status": "KILLED"}
            with events.open("a") as file:
                file.write(f"\n{json.dumps(ending)}\n")


def deliver() -> None:
    if any(JOURNALS.glob(f"*/{EVENTS}")):
        with FileLock(DELIVERY_LOCK), reaching_mlflow() as client:
            for events in sorted(JOURNALS.glob(f"*/{EVENTS}")):
                try:
                    _deliver(client, events.parent)
                except Exception as error:
                    if getattr(error, "error_code", None) not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                        # Each artifact store has exceptions of its own.
                        raise ConnectionError(error) from error
                    # Its run has been deleted, or is on another server. It starts again as a new one.
                    (events.parent / SENT).unlink(missing_ok=True)
                    _deliver(client, events.parent)


def delivered_run(journal: Path) -> str:
    """Deliver the journal, and return the id of its run in MLflow."""
    deliver()
    return read_json(journal / SENT)["run"]


@contextmanager
def reaching_mlflow() -> Iterator[Any]:
    import mlflow
    from mlflow.exceptions import MlflowException

    mlflow.set_tracking_uri(workspace.tracking_uri())
    try:
        yield mlflow.MlflowClient()
    except (MlflowException, ConnectionError) as error:
        raise RunError(f"MLflow cannot be reached, or refused: {without_passwords(str(error))[:300]}.") from None


def _deliver(client: Any, journal: Path) -> None:
    from mlflow.entities import Metric, Param

    sent: dict[str, Any] = read_json(journal / SENT) if (journal / SENT).exists() else {"run": None, "lines": 0}
    # The last piece is a line that is still being written, or nothing.
    lines, metrics = (journal / EVENTS).read_text().split("\n")[:-1], []
    for number in range(sent["lines"], len(lines)):
        event = {}
        with suppress(json.JSONDecodeError):
            event = json.loads(lines[number])
        metrics += [
            Metric(name, value, event["time"], event["step"]) for name, value in event.get("metrics", {}).items()
        ]
        if "metrics" in event and number < len(lines) - 1:
            continue
        if "name" in event:
            sent["run"] = _create_run(client, event)
            client.log_batch(sent["run"], params=[Param(name, value[:6000]) for name, value in event["params"].items()])
        if metrics:
            client.log_batch(sent["run"], metrics)
            metrics = []
        if "files" in event:
            client.log_artifacts(sent["run"], str(journal / event["files"]), event["place"] or None)
        if "status" in event:
            if sent["run"]:
                client.set_terminated(sent["run"], event["status"], event["time"])
            (journal / EVENTS).unlink()
            shutil.rmtree(journal)
            return
        write_json(journal / SENT, sent | {"lines": number + 1})


def _create_run(client: Any, event: dict[str, Any]) -> str:
    """Create the run under a name that tells it from the stage's others, as in `finetune@gapo #3 beta=200`."""
    from mlflow.entities import ViewType

    experiment, stage = experiment_id(client), event["name"]
    earlier = client.search_runs([experiment], f"tags.stage = '{stage}'", ViewType.ALL, max_results=1)
    number = int(earlier[0].data.tags["number"]) + 1 if earlier else 1
    name = f"{stage} #{number} {event.get('label', '')}".strip()[:LONGEST_NAME]
    tags = event["tags"] | {"stage": stage, "number": str(number)}
    return client.create_run(experiment, event["time"], tags, name).info.run_id


def experiment_id(client: Any) -> str:
    from anialign.artifact_store import SCHEME, SQLITE

    if found := client.get_experiment_by_name(EXPERIMENT):
        return found.experiment_id
    embedded = workspace.tracking_uri() == f"{SQLITE}{Path.cwd() / 'mlflow.db'}"
    return client.create_experiment(EXPERIMENT, f"{SCHEME}mlruns" if embedded else None)
