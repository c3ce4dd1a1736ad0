"""Stage: bundle the six heads into one reward, try to fool it, and report what stands behind each dimension."""

from collections.abc import Sequence
from typing import Any

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.records import RatedClip, read_clips
from anialign.io.files import atomic_write, read_json, write_json
from anialign.io.progress import say
from anialign.models.rewards.anime.backbones.presets import Backbones
from anialign.models.rewards.anime.heads.assessment import warnings_about
from anialign.models.rewards.anime.heads.head import Head
from anialign.models.rewards.anime.model import AnimeReward
from anialign.models.rewards.anime.probes import Subject, run_probes
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import CompositeReward, plugin_rewards
from anialign.reports.summary import reward_summary
from anialign.tasks.features import subject_of, workspace_cast


def run(settings: Settings) -> None:
    results = {name: read_json(workspace.HEADS / name / "results.json") for name in DIMENSIONS}
    trained = [name for name in DIMENSIONS if results[name]["basis"] == "ratings"]
    ratings = "simulated" if read_json(workspace.ORIGIN)["simulated"] else "people"
    if not any(result["training_clips"] for result in results.values()):
        ratings = "none"
    features = read_json(workspace.FEATURES / "backbones.json")
    model = AnimeReward(
        Backbones(**features["backbones"]),
        {name: Head.load(workspace.HEADS / name / "head.safetensors") for name in trained},
        settings.reward.weights.model_dump(),
        ratings,
        features["weight_digests"],
        workspace_cast(),
    )
    reward, clips = CompositeReward(model, plugin_rewards(settings.reward.plugins)), read_clips(workspace.DATASET)
    for plugin in reward.plugins if clips else ():
        # So that a plug-in that cannot work fails now, and not after the candidates have been sampled.
        subject = subject_of(clips[0])
        plugin([Take(subject.clip, subject.prompt, subject.image)])
    report = {
        "ratings": ratings,
        "warnings": warnings_about(results),
        "dimensions": results,
        "probes": _probe(model, clips, settings.reward.probe_clips),
    }
    with atomic_write(workspace.REWARD) as folder:
        reward.save(folder)
    write_json(workspace.REWARD_REPORT, report)
    say(reward_summary(report))


def _probe(model: AnimeReward, clips: Sequence[RatedClip], count: int) -> dict[str, Any]:
    """Probe each source's best clip, held-out sources first. A bad clip has little left to lose to a corruption."""
    by_source: dict[str, list[Subject]] = {}
    for clip in sorted(clips, key=lambda clip: (clip.split != "test", clip.content)):
        by_source.setdefault(clip.source, []).append(subject_of(clip))

    def reward(subject: Subject) -> float:
        return model.judge(subject.clip, subject.prompt, subject.image).scores["reward"] or 0

    return run_probes(model, [max(subjects, key=reward) for subjects in list(by_source.values())[:count]])
