"""Reads the dataset that `validate` wrote last, which DVC takes out of the workspace before it reruns that stage."""

from pathlib import Path

from anialign import workspace
from anialign.data.split_record import SplitRecord, read_if_there, split_records


def recorded_splits() -> list[SplitRecord]:
    """Return the records of earlier splits, with the last dataset's from DVC's cache or remote if need be."""
    if workspace.DATASET.exists() or not workspace.LOCK.exists():
        return split_records(read_if_there)
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc_data.index.index import DataIndexDirError

    with Repo() as repo:

        def read(path: Path) -> bytes | None:
            try:
                return repo.dvcfs.fs.read_bytes(path.as_posix())
            except FileNotFoundError, DataIndexDirError, DvcException:
                return None

        return split_records(read)
