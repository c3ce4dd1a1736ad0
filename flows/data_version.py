"""Keeps `data.dvc` in step with `data/`."""

from anialign import workspace
from anialign.flows.graph import repository
from anialign.locking import data_lock


def record_data_version() -> None:
    """`dvc repro -s` would leave data.dvc stale."""
    with data_lock(), repository() as repo:
        if not workspace.DATA_VERSION.exists() or repo.status(str(workspace.DATA_VERSION)):
            repo.add(str(workspace.DATA), relink=False)
