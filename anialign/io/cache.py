"""The cache keeps results that depend only on content, across workspaces, under ANIALIGN_CACHE."""

import os
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from safetensors.numpy import load, save

from anialign.io.files import atomic_write, digest, file_digest

Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    return Path(os.environ.get("ANIALIGN_CACHE") or user_cache_path("anialign"))


def cached(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Return the arrays stored under `key`. A missing or damaged entry is computed again."""
    path = _path(kind, key)
    if stored := _sound_content(path):
        return load(stored)
    content = save({name: np.array(array, order="C") for name, array in compute().items()})
    with atomic_write(path) as partial:
        partial.write_bytes(_checksum(content) + content)
    return load(content)


def is_cached(kind: str, key: str) -> bool:
    return bool(_sound_content(_path(kind, key)))


def _path(kind: str, key: str) -> Path:
    return cache_folder() / kind / key[:2] / f"{key}.entry"


def _sound_content(path: Path) -> bytes:
    """Return an entry without its checksum, or nothing if it is missing or damaged."""
    with suppress(FileNotFoundError):
        entry = path.read_bytes()
        if entry[:4] == _checksum(entry[4:]):
            return entry[4:]
    return b""


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def remembered_digest(path: Path) -> str:
    """Return the digest of a file's content. An untouched file is read only once."""
    status = path.stat()
    key = digest(path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    entry = cached("digests", key, lambda: {"digest": np.frombuffer(file_digest(path).encode(), np.uint8)})
    return entry["digest"].tobytes().decode()


def folder_digest(folder: Path, suffixes: Collection[str], without: Collection[str] = ()) -> str:
    """Return the digest of a model folder's content. `without` holds patterns of files that do not count."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix in suffixes and not any(map(path.match, without)))
    return digest([(path.relative_to(folder).as_posix(), remembered_digest(path)) for path in paths])
