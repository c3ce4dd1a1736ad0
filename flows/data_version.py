"""Keeps `data.dvc` in step with `data/`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler

from anialign import workspace
from anialign.data.rollback import restored_on_failure
from anialign.errors import RunError, shortage
from anialign.flows.graph import repository
from anialign.workspace.locking import data_lock


def record_data_version() -> None:
    """Give changed data a new version, which holds the splits that its rows have had. On failure, nothing changes.

    `dvc repro -s` would leave data.dvc stale.
    """
    with data_lock(), repository() as repo:
        if workspace.DATA_VERSION.exists() and not repo.status(str(workspace.DATA_VERSION)):
            return
        with restored_on_failure(workspace.DATA_VERSION, workspace.SPLIT_RECORD), _failed_copies_raised():
            _record_splits()
            repo.add(str(workspace.DATA), relink=False)


def _record_splits() -> None:
    # Imported late, since most runs find their data unchanged.
    from anialign.data.split_record import combined
    from anialign.tasks.runtime.last_dataset import recorded_splits

    if records := recorded_splits():
        combined(records, records[-1].shares).write(workspace.SPLIT_RECORD)


@contextmanager
def _failed_copies_raised() -> Iterator[None]:
    """Raise for a file that DVC cannot copy to its cache. DVC only logs that, and names the version all the same."""
    logger, log = logging.getLogger("dvc_data.hashfile.transfer"), BufferingHandler(capacity=2**62)
    log.setLevel(logging.ERROR)
    logger.addHandler(log)
    propagated, logger.propagate = logger.propagate, False
    try:
        yield
    finally:
        logger.removeHandler(log)
        logger.propagate = propagated
    for record in log.buffer:
        if record.exc_info and (error := record.exc_info[1]):
            raise RunError(shortage(error) or f"DVC cannot copy {workspace.DATA}/ to its cache ({error}).") from error
