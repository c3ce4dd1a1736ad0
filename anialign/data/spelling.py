"""These functions match names that look the same and are spelt differently.

Unicode has two normal forms of が or é: one character (NFC), or a letter and its mark (NFD), as macOS names files.
"""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path


def composed(text: str) -> str:
    """Return the NFC spelling, under which two texts that look the same compare equal."""
    return unicodedata.normalize("NFC", text)


def folded(text: str) -> str:
    """Return a word without what typing or saving changes: its case, its width, and the point of `12.0`."""
    return re.sub(r"^(\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", text).lower())


def one_spelling(texts: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Return the texts, each spelt as the first that looks the same among `known` and themselves."""
    first: dict[str, str] = {}
    for text in known:
        first.setdefault(composed(text), text)
    return [first.setdefault(composed(text), text) for text in texts]


def existing_spelling(path: Path) -> Path:
    """Return the path as the disk spells it, whatever normal form each part is in. A missing one comes back as is."""
    # Unlike Path.exists, os.path.exists does not raise for a name that is too long.
    if str(path).isascii() or os.path.exists(path):  # noqa: PTH110
        return path
    # Two folders may differ by normal form alone, each with some of the files.
    found = [Path(path.anchor)]
    for part in path.parts[bool(path.anchor) :]:
        found = [folder / name for folder in found for name in _spellings_in(folder, part)]
    return found[0] if found else path


def _spellings_in(folder: Path, name: str) -> list[str]:
    try:
        if name.isascii():
            return [name] if (folder / name).exists() else []
        status = folder.stat()
        names = _names_by_composed(folder.absolute(), status.st_mtime_ns, status.st_size).get(composed(name), [])
    except OSError, ValueError:
        return []
    return sorted(names, key=lambda spelling: (spelling != name, spelling))


@lru_cache(maxsize=256)
def _names_by_composed(folder: Path, *_version: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in folder.iterdir():
        names.setdefault(composed(path.name), []).append(path.name)
    return names
