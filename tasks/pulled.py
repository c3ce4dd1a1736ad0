"""Copies samples between the store and the stages' outputs, which DVC carries but deletes before a rerun."""

import filecmp
import shutil
from collections.abc import Iterable
from pathlib import Path

from anialign import workspace
from anialign.files import written_whole


def copy_from_store(names: Iterable[str], output: Path) -> None:
    output.mkdir(exist_ok=True)
    for name in names:
        (output / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(workspace.SAMPLES / name, output / name)


def keep_pulled_samples() -> None:
    """Put back into the store whatever exists only as an output, as after `dvc pull` or a deleted `samples/`."""
    copies = (
        *workspace.CANDIDATES.glob("*/*"),
        *workspace.TEST_SAMPLES.glob("*/*"),
        *workspace.SHORTCUTS.glob("calibrations/*"),
    )
    for path in copies:
        kept = workspace.SAMPLES / path.parent.name / path.name
        # A verdict or a choice that came with the candidates outranks this machine's own, which they would not fit.
        if not kept.exists() or (path.suffix == ".json" and not filecmp.cmp(path, kept, shallow=False)):
            with written_whole(kept) as partial:
                shutil.copyfile(path, partial)
