"""A Prefect deployment for the whole pipeline, and one for each part of it.

What a user sets on a deployment, such as schedules, triggers, tags or a pause, is theirs. Once a deployment exists,
only its code, its folder and its form are updated.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker
from pydantic import ValidationError

from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.flows.form import Form
from anialign.flows.graph import stages_up_to
from anialign.flows.pipeline import pipeline
from anialign.flows.worker import stage_flow

POOLS = ("cpu", "gpu")


def create_pools() -> None:
    """Create the work pools, and the deployment that runs any workspace's stages on `gpu`."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for pool in POOLS:
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    _apply(stage_flow, "gpu", work_pool_name="gpu")


def deploy(settings: Settings) -> None:
    """Make each deployment's form show `settings`."""
    parts = dict.fromkeys(stage.part for stage in stages_up_to() if stage.part not in ("code", "champion"))
    for part in (None, *parts):
        _apply(
            pipeline,
            part or "pipeline",
            lambda existing: {
                "parameters": existing.parameters | {"settings": _followed(existing.parameters, settings).model_dump()},
                "job_variables": existing.job_variables | {"working_dir": str(Path.cwd())},
            },
            description=f"Runs {part}, after whatever it needs." if part else "Runs every stage.",
            work_pool_name="cpu",
            parameters={"settings": Form.showing(settings).model_dump(), "up_to": part},
            job_variables={"working_dir": str(Path.cwd())},
        )


def _followed(parameters: dict[str, Any], settings: Settings) -> Form:
    try:
        return Form.model_validate(parameters["settings"]).following(settings)
    except KeyError, ValidationError, UserError:
        return Form.showing(settings)


def _apply(
    flow: Flow[..., Any], name: str, updates: Callable[[Any], dict[str, Any]] = lambda _: {}, **options: Any
) -> None:
    """Create the deployment with `options`. If it exists, change its code and the fields that `updates` gives."""
    deployment: Any = flow.to_deployment(name, entrypoint_type=EntrypointType.MODULE_PATH, **options)
    code = {"entrypoint": deployment.entrypoint, "parameter_openapi_schema": flow.parameters.model_dump_for_openapi()}
    with get_client(sync_client=True) as client:
        try:
            existing = client.read_deployment_by_name(deployment.full_name)
        except ObjectNotFound:
            deployment.apply()
            return
        fields = code | updates(existing)
        # Any update deletes the upcoming scheduled runs, and the scheduler has to make them again.
        if any(getattr(existing, field) != value for field, value in fields.items()):
            client.update_deployment(existing.id, DeploymentUpdate(**fields))
