"""Tells one installation of VBench from another, without starting it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from anialign.io.cache import remembered_digest
from anialign.io.files import digest


def installation_digest(command: Sequence[str]) -> str:
    """Name the code that the command runs: its scripts, their checkout, and the `vbench` of its environment."""
    program = [shutil.which(word) or word for word in command[:1]]
    # Path.is_file raises on a word that is too long to be a file's name, such as an inline script.
    files = [Path(word) for word in (*program, *command[1:]) if os.path.isfile(word)]  # noqa: PTH113
    return digest([(source.name, remembered_digest(source)) for file in files for source in _sources(file)])


def _sources(file: Path) -> Iterator[Path]:
    yield file
    if file.suffix == ".py":
        # Python looks for a script's imports beside it first.
        checkout = file.resolve().parent
        yield from sorted(checkout.glob("*.py"))
        packages = [marker.parent for marker in checkout.glob("*/__init__.py")]
    else:
        # Not resolved: an environment's `bin/python` is a link that leads out of it.
        packages = list(file.absolute().parent.parent.glob("lib/python*/site-packages/vbench*"))
    for package in sorted(packages):
        yield from sorted(path for path in package.rglob("*") if path.suffix in (".json", ".py", ".yaml"))
