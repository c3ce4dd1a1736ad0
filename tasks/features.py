"""Stage: each dimension's evidence for every clip that people rated or voted on."""

from dataclasses import asdict
from pathlib import Path

from safetensors.numpy import save_file

from anialign import workspace
from anialign.dataset.records import RatedClip, read_clips
from anialign.files import write_json, written_whole
from anialign.models.reward.gathering import gather
from anialign.models.reward.observer import Observer
from anialign.models.reward.presets import backbones_for
from anialign.models.reward.probes import Subject
from anialign.settings import Settings
from anialign.shares import Share
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    clips, observer = read_clips(workspace.DATASET), Observer(backbones_for(settings.reward), workspace_cast())
    with tracked("features", settings), written_whole(workspace.FEATURES) as folder:
        found = gather(observer, [subject_of(clip) for clip in clips], [clip.split != "test" for clip in clips])
        digests = observer.weight_digests if clips else {}
        write_json(folder / "backbones.json", {"backbones": asdict(observer.backbones), "weight_digests": digests})
        for dimension, gathered in found.items():
            save_file(gathered.arrays(), folder / f"{dimension}.safetensors")
        log_figures({"clips": len(clips)})


def share(settings: Settings, own: Share) -> None:
    subjects = [subject_of(clip) for clip in own.of(read_clips(workspace.DATASET))]
    gather(Observer(backbones_for(settings.reward), workspace_cast()), subjects, [False] * len(subjects))


def subject_of(clip: RatedClip) -> Subject:
    return Subject(Path(clip.clip), clip.prompt, Path(clip.image) if clip.image else None, clip.source)


def workspace_cast() -> Path | None:
    return workspace.CHARACTERS if workspace.CHARACTERS.exists() else None
