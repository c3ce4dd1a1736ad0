"""One run at a time in a workspace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from anialign import workspace
from anialign.errors import UserError
from anialign.workspace.processes import OWNER


@contextmanager
def exclusive_run() -> Iterator[None]:
    """Hold the workspace's lock, which a run's stages share. The system releases it when its holder dies."""
    if OWNER in os.environ:
        yield
        return
    lock = FileLock((workspace.WORK / "run.lock").resolve(), is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"{Path.cwd()}: another run is using this workspace. Wait for it, or stop it.") from error
    try:
        yield
    finally:
        lock.release()


def is_in_use() -> bool:
    """Whether a run holds the workspace just now."""
    try:
        with exclusive_run():
            return False
    except UserError:
        return True


def data_lock() -> FileLock:
    """Return the lock that keeps the rating page from writing to `data/` while DVC takes a version of it."""
    return FileLock(workspace.WORK / "data.lock")
