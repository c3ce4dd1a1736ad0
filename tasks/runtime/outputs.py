"""Keeps one copy of a sample on disk under three names: in the store, in a stage's output, and in DVC's cache.

DVC carries the outputs, but deletes them before a rerun, and would copy each into its cache.
"""

import filecmp
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from anialign import workspace
from anialign.io.files import atomic_write, read_json

# DVC makes copies, as it does by default, but leaves alone a file that is a hard link to its cache already.
# With "hardlink" before "copy", it would also make the user's tables in data/ read-only links.
CACHE_TYPE = "reflink,copy,hardlink"


def link_from_store(names: Iterable[str], output: Path) -> None:
    output.mkdir(exist_ok=True)
    for name in names:
        _share(workspace.SAMPLES / name, output / name)


def restore_store() -> None:
    """Put back into the store whatever exists only as an output, as after `dvc pull` or a deleted `samples/`."""
    for output in (
        *workspace.CANDIDATES.glob("*/*"),
        *workspace.TEST_SAMPLES.glob("*/*"),
        *workspace.SHORTCUTS.glob("calibrations/*"),
    ):
        stored = workspace.SAMPLES / output.parent.name / output.name
        if output.suffix == ".json":
            # A verdict or a choice that came with the candidates outranks this machine's own, which would not fit them.
            if not (stored.exists() and filecmp.cmp(output, stored, shallow=False)):
                _copy(output, stored)
            continue
        if not stored.exists():
            _link(output, stored)
        if _could_be_shared(stored, output):
            _share(stored, output)
    for manifest in workspace.ADAPTERS.glob("*/adapter.json"):
        with suppress(ValueError):
            if (key := read_json(manifest).get("key")) and not (stored := workspace.STORED_ADAPTERS / key).exists():
                with atomic_write(stored) as partial:
                    shutil.copytree(manifest.parent, partial)


def _could_be_shared(stored: Path, output: Path) -> bool:
    """Whether a sample has a second copy that a link could replace. This reads no file that is shared already."""
    ours, theirs = stored.stat(), output.stat()
    # Linux lets only its owner link a read-only file.
    if ours.st_dev != theirs.st_dev or ours.st_uid != os.geteuid() or not _has_hard_links(Path.cwd()):
        return False
    if ours.st_ino == theirs.st_ino:
        return ours.st_nlink < 3 and _dvc_cache(Path.cwd()).stat().st_dev == ours.st_dev
    return filecmp.cmp(stored, output, shallow=False)


def _share(stored: Path, output: Path) -> None:
    if stored.suffix == ".json":
        return _copy(stored, output)
    with stored.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    cached = _dvc_cache(Path.cwd()) / md5[:2] / md5[2:]
    # Where the cache is on another disk, DVC makes its own copy.
    with suppress(OSError):
        if cached.exists() and (cached.samefile(stored) or filecmp.cmp(cached, stored, shallow=False)):
            _link(cached, stored, or_copy=False)
        else:
            _link(stored, cached, or_copy=False)
        # DVC trusts a read-only file in its cache, and a write through any of the names would change all three.
        cached.chmod(0o444)
    return _link(stored, output)


def _link(source: Path, target: Path, or_copy: bool = True) -> None:
    if target.exists() and target.samefile(source):
        return
    try:
        with atomic_write(target) as partial:
            partial.hardlink_to(source.resolve())
    except OSError:
        if not or_copy:
            raise
        _copy(source, target)


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as partial:
        shutil.copyfile(source, partial)


@cache
def _has_hard_links(home: Path) -> bool:
    try:
        with tempfile.TemporaryDirectory(dir=home / workspace.SAMPLES) as folder:
            Path(folder, "file").touch()
            Path(folder, "link").hardlink_to(Path(folder, "file"))
    except OSError:
        return False
    return True


@cache
def _dvc_cache(home: Path) -> Path:
    """Return the folder in which DVC keeps files by their MD5."""
    from dvc.config import Config

    folder = Path(Config(str(home / ".dvc"))["cache"].get("dir", home / ".dvc/cache"), "files/md5")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
