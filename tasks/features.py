"""Stage: each dimension's evidence for every clip that people rated or voted on, and for spoiled copies of some."""

from dataclasses import asdict

from ruamel.yaml import YAML
from safetensors.numpy import save_file

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.records import read_clips
from anialign.io.files import atomic_write, write_json
from anialign.models.rewards.anime.backbones.presets import backbones_for
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.heads.feature_table import feature_tables
from anialign.models.work_queue import Shard, WorkQueue
from anialign.tasks.runtime.rated_clips import subject_of, workspace_cast
from anialign.tasks.runtime.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    clips, extractor = read_clips(workspace.DATASET), _extractor(settings)
    with tracked("features", settings), atomic_write(workspace.FEATURES) as folder:
        trains = [not clip.held_out for clip in clips]
        found = feature_tables(extractor, list(map(subject_of, clips)), trains, settings.reward.spoiled_copies)
        digests = extractor.weight_digests if clips else {}
        write_json(folder / "backbones.json", {"backbones": asdict(extractor.backbones), "weight_digests": digests})
        for name, table in found.items():
            save_file(table.arrays(), folder / f"{name}.safetensors")
        log_figures({"clips": len(clips)})


def prefetch(settings: Settings, queue: WorkQueue, shard: Shard) -> None:
    subjects = [subject_of(clip) for clip in shard.of(read_clips(workspace.DATASET))]
    feature_tables(_extractor(settings), subjects, [False] * len(subjects), queue=queue)


def _extractor(settings: Settings) -> FeatureExtractor:
    # The stage `code` has chosen by the generator, which this machine may not have.
    preset = settings.reward.backbones or YAML(typ="safe").load(workspace.CODE_HASHES)["backbones"]
    return FeatureExtractor(backbones_for(settings.reward.model_copy(update={"backbones": preset})), workspace_cast())
