"""Keeps finished work that is no stage's output on a DVC remote, so that a worker can go on where another was lost."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from anialign import workspace
from anialign.flows.graph import repository
from anialign.flows.transfer import inside_workspace
from anialign.io.files import atomic_write
from anialign.workspace import CHECKPOINTS
from anialign.workspace.processes import periodically

SHARED_CACHE = workspace.WORK / "cache"
MIRRORED = (workspace.SAMPLES, SHARED_CACHE, CHECKPOINTS)
SECONDS_BETWEEN_UPLOADS = 3


class Mirror:
    """Copies files between this workspace and a folder of the remote. Only training's files are ever deleted there."""

    def __init__(self, name: str, remote: str | None = None, folders: tuple[Path, ...] = MIRRORED) -> None:
        with repository() as repo:
            store = repo.cloud.get_remote(remote)
        self.files, self.root, self.folders = store.fs.fs, f"{store.path}/anialign/{name}", folders
        self.known: dict[Path, int] = {}
        """The modification time of each file that needs no upload."""

    def download(self) -> None:
        self.files.invalidate_cache()
        for folder in self.folders:
            for there in self.files.find(f"{self.root}/{folder.as_posix()}"):
                path = inside_workspace(there[there.index(f"/{folder.as_posix()}/", len(self.root) - 1) + 1 :])
                # Another worker may still be writing a hidden file, or may have deleted a checkpoint just now.
                with suppress(FileNotFoundError):
                    if not path.exists() and not path.name.startswith("."):
                        with atomic_write(path) as partial:
                            self.files.get_file(there, str(partial))
                    self.known[path] = path.stat().st_mtime_ns
        # What an earlier attempt left here must not return to the remote, where its training may have ended.
        self.known |= {path: path.stat().st_mtime_ns for path in self._local() if path.is_relative_to(CHECKPOINTS)}

    def upload(self) -> None:
        """Send the new files, and then delete the checkpoints that they supersede."""
        superseded = [path for path in self._deleted() if any(path.parent.glob("[!.]*.pt"))]
        for path in self._local():
            try:
                if self.known.get(path) != (written := path.stat().st_mtime_ns):
                    self.files.makedirs(posixpath.dirname(self._there(path)), exist_ok=True)
                    self.files.put_file(str(path), self._there(path))
                    self.known[path] = written
            except FileNotFoundError:
                # It has itself been superseded, so the remote keeps what it has until the next upload.
                superseded = []
        self._delete(superseded)

    @contextmanager
    def kept_up(self) -> Iterator[None]:
        """Mirror the block's work. The last checkpoint goes only once the block has ended well, with results sent."""
        self.download()
        try:
            with periodically(self.upload, SECONDS_BETWEEN_UPLOADS):
                yield
        finally:
            self.upload()
        self._delete(self._deleted())

    def _local(self) -> list[Path]:
        found = (path for folder in self.folders for path in folder.rglob("[!.]*.*"))
        return [path for path in found if "digests" not in path.parts and not path.parent.name.startswith(".")]

    def _deleted(self) -> list[Path]:
        return [path for path in self.known if path.is_relative_to(CHECKPOINTS) and not path.exists()]

    def _delete(self, paths: list[Path]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                self.files.rm_file(self._there(path))
            del self.known[path]

    def _there(self, path: Path) -> str:
        return f"{self.root}/{path.as_posix()}"
