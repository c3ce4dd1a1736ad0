"""Stage: bundle the heads into one reward, learn how much each counts, try to fool it, and report on it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS, OVERALL
from anialign.config.settings import Settings
from anialign.data.records import RatedClip, read_clips
from anialign.io.files import atomic_write, read_json, write_json
from anialign.io.progress import say
from anialign.models.rewards.anime.backbones.presets import Backbones
from anialign.models.rewards.anime.copies import Subject
from anialign.models.rewards.anime.heads.assessment import warnings_about
from anialign.models.rewards.anime.heads.head import Head
from anialign.models.rewards.anime.model import AnimeReward
from anialign.models.rewards.anime.probes import run_probes
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import CompositeReward, plugin_rewards
from anialign.reports.summary import reward_summary
from anialign.tasks.reward.overall import learn_overall
from anialign.tasks.runtime.rated_clips import subject_of, workspace_cast


def run(settings: Settings) -> None:
    results = {name: read_json(workspace.HEADS / name / "results.json") for name in DIMENSIONS}
    unseen = {name: load_file(workspace.HEADS / name / "unseen.safetensors")["scores"] for name in DIMENSIONS}
    trained = [name for name in DIMENSIONS if results[name]["basis"] == "ratings"]
    features, clips = read_json(workspace.FEATURES / "backbones.json"), read_clips(workspace.DATASET)
    model = AnimeReward(
        Backbones(**features["backbones"]),
        {name: Head.load(workspace.HEADS / name / "head.safetensors") for name in trained},
        settings.reward.weights.model_dump(),
        weight_digests=features["weight_digests"],
        typical={name: float(np.nanmean(found)) for name, found in unseen.items() if not np.isnan(found).all()},
        cast=workspace_cast(),
    )
    for plugin in plugin_rewards(settings.reward.plugins) if clips else ():
        # So that a plug-in that cannot work fails now, and not after the candidates have been sampled.
        subject = subject_of(clips[0])
        plugin([Take(subject.clip, subject.prompt, subject.image, subject.last_image)])
    plugins = plugin_rewards(settings.reward.plugins, caches=True)
    overall, unseen[OVERALL] = learn_overall(model, plugins, clips, unseen)
    if overall["training_clips"] or any(result["training_clips"] for result in results.values()):
        model.ratings = "simulated" if read_json(workspace.ORIGIN)["simulated"] else "people"
    report = {
        "ratings": model.ratings,
        "warnings": warnings_about(results, overall),
        "dimensions": results,
        OVERALL: overall,
        "probes": _probe(model, clips, settings.reward.probe_clips),
    }
    with atomic_write(workspace.REWARD) as folder:
        CompositeReward(model, plugins).save(folder)
    with atomic_write(workspace.UNSEEN_SCORES) as file:
        file.write_bytes(save(unseen))
    write_json(workspace.REWARD_REPORT, report)
    say(reward_summary(report))


def _probe(model: AnimeReward, clips: Sequence[RatedClip], count: int) -> dict[str, Any]:
    """Probe each source's best clip, held-out sources first. A bad clip has little left to lose to a corruption."""
    by_source: dict[str, list[Subject]] = {}
    for clip in sorted(clips, key=lambda clip: (not clip.held_out, clip.content)):
        by_source.setdefault(clip.source, []).append(subject_of(clip))

    def reward(subject: Subject) -> float:
        return model.judge(subject.clip, subject.prompt, subject.image).scores["reward"] or 0

    return run_probes(model, [max(subjects, key=reward) for subjects in list(by_source.values())[:count]])
