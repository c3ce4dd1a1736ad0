"""Stage: bundle the six heads into one reward, try to fool it, and report what stands behind each dimension."""

from collections.abc import Sequence
from typing import Any

from anialign import workspace
from anialign.dataset.records import RatedClip, read_clips
from anialign.dimensions import DIMENSIONS
from anialign.files import read_json, write_json, written_whole
from anialign.models.reward.assessment import warnings_about
from anialign.models.reward.head import Head
from anialign.models.reward.model import RewardModel
from anialign.models.reward.presets import Backbones
from anialign.models.reward.probes import Subject, run_probes
from anialign.progress import say
from anialign.report.summary import reward_summary
from anialign.settings import Settings
from anialign.tasks.features import subject_of, workspace_cast


def run(settings: Settings) -> None:
    results = {name: read_json(workspace.HEADS / name / "results.json") for name in DIMENSIONS}
    trained = [name for name in DIMENSIONS if results[name]["basis"] == "ratings"]
    ratings = "simulated" if read_json(workspace.ORIGIN)["simulated"] else "people"
    if not any(result["training_clips"] for result in results.values()):
        ratings = "none"
    features = read_json(workspace.FEATURES / "backbones.json")
    model = RewardModel(
        Backbones(**features["backbones"]),
        {name: Head.load(workspace.HEADS / name / "head.safetensors") for name in trained},
        settings.reward.weights.model_dump(),
        ratings,
        features["weight_digests"],
        workspace_cast(),
    )
    report = {
        "ratings": ratings,
        "warnings": warnings_about(results),
        "dimensions": results,
        "probes": _probe(model, read_clips(workspace.DATASET), settings.reward.probe_clips),
    }
    with written_whole(workspace.REWARD) as folder:
        model.save(folder)
    write_json(workspace.REWARD_REPORT, report)
    say(reward_summary(report))


def _probe(model: RewardModel, clips: Sequence[RatedClip], count: int) -> dict[str, Any]:
    """The best clip of each source, held-out sources first: one that flickers already has little left to spoil."""
    by_source: dict[str, list[Subject]] = {}
    for clip in sorted(clips, key=lambda clip: (clip.split != "test", clip.content)):
        by_source.setdefault(clip.source, []).append(subject_of(clip))

    def reward(subject: Subject) -> float:
        return model.judge(subject.clip, subject.prompt, subject.image).scores["reward"] or 0

    return run_probes(model, [max(subjects, key=reward) for subjects in list(by_source.values())[:count]])
