"""A Prefect deployment for the whole pipeline, and one for each part of it."""

from contextlib import suppress
from pathlib import Path

from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from anialign.flows.graph import stages_up_to
from anialign.flows.pipeline import pipeline
from anialign.flows.worker import stage_flow
from anialign.settings import Settings

POOLS = ("cpu", "gpu")


def create_pools() -> None:
    """And the deployment that runs any workspace's stages on `gpu`."""
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for pool in POOLS:
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    child = stage_flow.to_deployment("gpu", work_pool_name="gpu", entrypoint_type=EntrypointType.MODULE_PATH)
    child.apply()  # type: ignore[union-attr]


def deploy(settings: Settings) -> None:
    """Each deployment's form starts from `settings`."""
    parts = dict.fromkeys(stage.part for stage in stages_up_to() if stage.part not in ("code", "champion"))
    for part in (None, *parts):
        deployment = pipeline.to_deployment(
            name=part or "pipeline",
            description=f"Runs {part}, after whatever it needs." if part else "Runs every stage.",
            parameters={"settings": settings.model_dump(), "up_to": part},
            work_pool_name="cpu",
            job_variables={"working_dir": str(Path.cwd())},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        deployment.apply()  # type: ignore[union-attr]
