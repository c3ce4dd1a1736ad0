"""These contexts undo what a failed command has written, in ways that need no free space on the disk."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def restored_on_failure(*files: Path) -> Iterator[None]:
    """Put the files back as they were, or remove those that were not there, if the block fails."""
    # DVC passes over names that start like this.
    backups = {file: file.with_name(f".partial-{uuid.uuid4().hex[:8]}") for file in files if file.exists()}
    try:
        for file, backup in backups.items():
            shutil.copy2(file, backup)
        try:
            yield
        except BaseException:
            for file in files:
                backups[file].replace(file) if file in backups else file.unlink(missing_ok=True)
            raise
    finally:
        for backup in backups.values():
            backup.unlink(missing_ok=True)


@contextmanager
def removed_on_failure() -> Iterator[list[Path]]:
    """Yield a list for the files and folders that the block makes, and remove them if it fails."""
    made: list[Path] = []
    try:
        yield made
    except BaseException:
        for path in made:
            remove(path)
        raise


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
