"""Stage: each dimension's evidence for every rated clip, and for clips set against another's prompt or image."""

import random
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from anialign import workspace
from anialign.dataset.records import RatedClip, read_clips
from anialign.dimensions import DIMENSIONS
from anialign.files import write_json, written_whole
from anialign.models.reward.dimensions import WEIGH
from anialign.models.reward.evidence import Evidence
from anialign.models.reward.head import EvidenceTable
from anialign.models.reward.observer import Observer
from anialign.models.reward.presets import PRESETS
from anialign.progress import say, track
from anialign.settings import Settings
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    clips, observer = read_clips(workspace.DATASET), Observer(PRESETS[settings.reward.backbones])
    with tracked("features", settings), written_whole(workspace.FEATURES) as folder:
        rows = _evidence(clips, observer)
        digests = observer.weight_digests if clips else {}
        write_json(folder / "backbones.json", {"backbones": asdict(observer.backbones), "weight_digests": digests})
        for dimension, found in rows.items():
            index = np.array([(number, mismatched) for number, mismatched, _ in found], int).reshape(-1, 2)
            table = EvidenceTable.of([evidence for *_, evidence in found])
            save_file({"index": index, **asdict(table)}, folder / f"{dimension}.safetensors")
        log_figures({"clips": len(clips)})


def _evidence(clips: Sequence[RatedClip], observer: Observer) -> dict[str, list[tuple[int, bool, Evidence]]]:
    """Rows of the clip's number, whether it is mismatched, and the evidence."""
    rows: dict[str, list[tuple[int, bool, Evidence]]] = {dimension: [] for dimension in DIMENSIONS}
    training = [clip for clip in clips if clip.split != "test"]
    unreadable = 0
    for number, clip in enumerate(track(clips, "rated clips")):
        seen = observer.observe(Path(clip.clip), clip.prompt, Path(clip.image) if clip.image else None)
        unreadable += bool(seen.prompt and not seen.prompt["readable"])
        views = [(dimension, False, seen) for dimension in DIMENSIONS]
        if clip.split != "test":
            other = random.Random(clip.content).choice(training)
            if other.source != clip.source and seen.prompt and other.prompt not in ("", clip.prompt):
                views.append(("text_consistency", True, replace(seen, prompt=observer.read(other.prompt))))
            if other.source != clip.source and seen.image and other.image:
                views.append(("image_consistency", True, replace(seen, image=observer.look(Path(other.image)))))
        for dimension, mismatched, view in views:
            if evidence := WEIGH[dimension](view):
                rows[dimension].append((number, mismatched, evidence))
    if unreadable:
        say(f"The text model cannot read the prompts of {unreadable} clips. Their text ratings are not used.")
    return rows
