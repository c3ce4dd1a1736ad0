"""Stage: each dimension's evidence for every clip that people rated or voted on."""

from dataclasses import asdict
from pathlib import Path

from safetensors.numpy import save_file

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.records import RatedClip, read_clips
from anialign.io.files import atomic_write, write_json
from anialign.models.rewards.anime.backbones.presets import backbones_for
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.heads.feature_table import feature_tables
from anialign.models.rewards.anime.probes import Subject
from anialign.models.work_queue import Shard, WorkQueue
from anialign.tasks.runtime.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    clips, extractor = read_clips(workspace.DATASET), FeatureExtractor(backbones_for(settings.reward), workspace_cast())
    with tracked("features", settings), atomic_write(workspace.FEATURES) as folder:
        found = feature_tables(
            extractor, [subject_of(clip) for clip in clips], [clip.split != "test" for clip in clips]
        )
        digests = extractor.weight_digests if clips else {}
        write_json(folder / "backbones.json", {"backbones": asdict(extractor.backbones), "weight_digests": digests})
        for dimension, gathered in found.items():
            save_file(gathered.arrays(), folder / f"{dimension}.safetensors")
        log_figures({"clips": len(clips)})


def prefetch(settings: Settings, queue: WorkQueue, shard: Shard) -> None:
    subjects = [subject_of(clip) for clip in shard.of(read_clips(workspace.DATASET))]
    extractor = FeatureExtractor(backbones_for(settings.reward), workspace_cast())
    feature_tables(extractor, subjects, [False] * len(subjects), queue)


def subject_of(clip: RatedClip) -> Subject:
    return Subject(Path(clip.clip), clip.prompt, Path(clip.image) if clip.image else None, clip.source)


def workspace_cast() -> Path | None:
    return workspace.CHARACTERS if workspace.CHARACTERS.exists() else None
