"""Results that depend only on content, kept across workspaces under ANIALIGN_CACHE."""

import os
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path
from safetensors.numpy import load, save

from anialign.files import digest, file_digest, written_whole

Arrays = dict[str, np.ndarray]


def cache_folder() -> Path:
    return Path(os.environ.get("ANIALIGN_CACHE") or user_cache_path("anialign"))


def cached(kind: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays stored under `key`. A missing or damaged entry is computed again."""
    path = cache_folder() / kind / key[:2] / f"{key}.entry"
    with suppress(FileNotFoundError):
        entry = path.read_bytes()
        if entry[:4] == _checksum(entry[4:]) and entry[4:]:
            return load(entry[4:])
    content = save({name: np.array(array, order="C") for name, array in compute().items()})
    with written_whole(path) as partial:
        partial.write_bytes(_checksum(content) + content)
    return load(content)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def remembered_digest(path: Path) -> str:
    """Names a file by its content. An untouched file is read only once."""
    status = path.stat()
    key = digest(path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    entry = cached("digests", key, lambda: {"digest": np.frombuffer(file_digest(path).encode(), np.uint8)})
    return entry["digest"].tobytes().decode()


def folder_digest(folder: Path, suffixes: Collection[str], without: Collection[str] = ()) -> str:
    """Names a model folder by its content. `without` holds patterns of files that do not count."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix in suffixes and not any(map(path.match, without)))
    return digest([(path.relative_to(folder).as_posix(), remembered_digest(path)) for path in paths])
