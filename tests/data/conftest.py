import csv
import os
from pathlib import Path

import pytest

from anialign.cli import app
from anialign.config.params import parse_assignments
from anialign.config.settings import Settings


@pytest.fixture
def settings():
    return lambda *assignments: Settings().changed(parse_assignments(assignments))


@pytest.fixture
def anialign(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, which spares it the imports, and returns what it said. It starts in tmp_path."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        app(list(map(os.fspath, arguments)), standalone_mode=False)
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def sheet(tmp_path):
    """Writes lines to a file under tmp_path, and returns its path."""

    def write(name, *lines):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    return write


@pytest.fixture
def stored():
    """Reads a table of the workspace's `data/`."""
    return lambda kind: list(csv.DictReader(Path(f"data/{kind}.csv").read_text("utf-8-sig").splitlines()))
