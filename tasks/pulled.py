"""Saves what `dvc pull` has brought. It exists only as outputs, which DVC deletes before it reruns their stage."""

import filecmp
import shutil

from anialign import workspace
from anialign.files import written_whole


def keep_pulled_samples() -> None:
    for path in (*workspace.CANDIDATES.glob("*/*"), *workspace.SHORTCUTS.glob("calibrations/*")):
        kept = workspace.SAMPLES / path.parent.name / path.name
        # A verdict or a choice that came with the candidates outranks this machine's own, which they would not fit.
        if not kept.exists() or (path.suffix == ".json" and not filecmp.cmp(path, kept, shallow=False)):
            with written_whole(kept) as partial:
                shutil.copyfile(path, partial)
