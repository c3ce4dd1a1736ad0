"""Takes every measure of every variant's clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from anialign import plugins
from anialign.config.settings import EvaluateSettings
from anialign.errors import BadMedia, UserError
from anialign.io.progress import say, track
from anialign.io.video import read_frames
from anialign.models.devices import Device
from anialign.models.evaluation.judges import held_out_judges
from anialign.models.evaluation.metrics.built_in import BuiltIn
from anialign.models.evaluation.metrics.catalogue import (
    MEASURES,
    VBENCH,
    VIDEOSCORE,
    Measure,
    judge_measures,
    measures_with,
)
from anialign.models.evaluation.metrics.variety import differences, diversity, soundness, thumbnails
from anialign.models.evaluation.metrics.vbench import run_vbench
from anialign.models.parallel import batched
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import PLUGIN_BATCH, CompositeReward, total
from anialign.models.rewards.plugin import PluginReward
from anialign.models.work_queue import ALONE, WorkQueue

Place = tuple[str, int, int]
"""Variant, prompt and seed."""


@dataclass(frozen=True)
class Case:
    """One prompt. Every variant lists its takes in the same order of seeds, with None for one that it lacks."""

    prompt: str
    image: Path | None
    takes: Mapping[str, Sequence[Take | None]]
    repeats: dict[str, Path] = field(default_factory=dict)
    """A clip on one more seed, which serves only to measure diversity and variety."""
    last_image: Path | None = None

    def clips(self, variant: str) -> list[Path]:
        return [take.clip for take in self.takes[variant] if take]


@dataclass
class Measured:
    values: dict[str, dict[str, np.ndarray]]
    """The values by variant and measure, each [prompt, seed], with NaN where there is none."""
    measures: Mapping[str, Measure] = field(default_factory=lambda: MEASURES)
    networks: dict[str, str] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    failed_judges: list[str] = field(default_factory=list)
    bad_clips: list[str] = field(default_factory=list)

    def record(self, place: Place, scores: Mapping[str, float | None], prefix: str = "") -> None:
        for name, value in scores.items():
            self.values[place[0]][prefix + name][place[1:]] = np.nan if value is None else value


def takes_of(cases: Sequence[Case]) -> dict[Place, Take]:
    return {
        (variant, number, seed): take
        for number, case in enumerate(cases)
        for variant, takes in case.takes.items()
        for seed, take in enumerate(takes)
        if take
    }


def measure(
    cases: Sequence[Case],
    reward: CompositeReward,
    settings: EvaluateSettings,
    device: Device = None,
    queue: WorkQueue = ALONE,
) -> Measured:
    shape = len(cases), max(len(takes) for case in cases for takes in case.takes.values())
    built_in, measures = BuiltIn(settings.network, device), measures_with(reward.weights)
    held_out = held_out_judges(settings.judges, reward.plugins, device)
    measures |= judge_measures({name: judge.tolerance for name, judge in settings.judges.items()})
    empty = {variant: {name: np.full(shape, np.nan) for name in measures} for variant in cases[0].takes}
    measured = Measured(empty, measures, built_in.networks | {plugin.name: plugin.title for plugin in reward.plugins})
    truth = plugins.load(settings.truth, "evaluate.truth") if settings.truth else None
    takes, baseline = takes_of(cases), next(iter(empty))
    baseline_rewards: dict[int, list[float]] = {}

    def measure_prompt(number: int) -> None:
        case = cases[number]
        for variant, listed in case.takes.items():
            sound = []
            for seed, take in ((seed, take) for seed, take in enumerate(listed) if take):
                try:
                    scores = reward([take])[0].scores | built_in(take.clip, take.image, take.last_image)
                except BadMedia as error:
                    measured.bad_clips.append(str(error))
                    del takes[variant, number, seed]
                    continue
                scores["truth"] = truth(read_frames(take.clip), case.prompt, case.image) if truth else None
                measured.record((variant, number, seed), scores)
                sound.append(take)
            if sound and variant in case.repeats:
                sound.append(replace(sound[0], clip=case.repeats[variant]))
            if len(sound) > 1:
                small = [thumbnails(take.clip, take.image) for take in sound]
                measured.record(
                    (variant, number, 0), {"diversity": diversity(small), "variety": differences(small).mean()}
                )
                if variant == baseline:
                    baseline_rewards[number] = [total(judgement.scores) for judgement in reward(sound)]

    queue.map(measure_prompt, range(len(cases)), "measuring prompts")
    if baseline_rewards:
        numbers, rewards = zip(*sorted(baseline_rewards.items()), strict=True)
        for values in measured.values.values():
            values["variety"][list(numbers), 0] *= soundness(rewards)
    if all(np.isnan(values["diversity"]).all() for values in measured.values.values()):
        measured.not_run["Diversity"] = "each prompt has one clip"
    # Each is dropped when it is done, and its model with it. A failure stops the evaluation, as the gate needs them.
    while held_out:
        _judge(measured, takes, held_out.pop(0), queue)
    judges = {
        VBENCH: lambda: _vbench(measured, takes, settings),
        VIDEOSCORE: lambda: _videoscore(measured, takes, settings, device, queue),
    }
    for name, run in judges.items():
        try:
            if unset := run():
                measured.not_run[name] = f"{unset} is not set"
        except UserError as error:
            measured.not_run[name] = str(error).rstrip(".")
            measured.failed_judges.append(name)
            say(f"{name} did not run: {error}\nIn a workspace, `dvc repro -f -s evaluate` tries it again.")
    return measured


def _judge(measured: Measured, takes: dict[Place, Take], judge: PluginReward, queue: WorkQueue) -> None:
    batches = queue.map(judge, batched(list(takes.values()), PLUGIN_BATCH), f"judge {judge.name}", threads=False)
    judgements = [judgement for batch in batches for judgement in batch]
    for place, judgement in zip(takes, judgements, strict=True):
        measured.record(place, judgement.scores)
    measured.networks[judge.name] = judge.title
    if all(judgement.scores[judge.name] is None for judgement in judgements):
        measured.not_run[judge.name] = "this judge applies to none of the clips"


def _vbench(measured: Measured, takes: dict[Place, Take], settings: EvaluateSettings) -> str | None:
    if not settings.vbench:
        return "evaluate.vbench"
    by_variant = [[place for place in takes if place[0] == variant] for variant in measured.values]
    results = [
        (places, run_vbench(settings.vbench, [takes[place] for place in places]))
        for places in track(by_variant, VBENCH)
        if places
    ]
    for places, scores in results:
        for row, place in enumerate(places):
            measured.record(place, {name: values[row] for name, values in scores.items()}, "vbench_")
    return None


def _videoscore(
    measured: Measured, takes: dict[Place, Take], settings: EvaluateSettings, device: Device, queue: WorkQueue
) -> str | None:
    if not settings.videoscore.model:
        return "evaluate.videoscore.model"
    from anialign.models.evaluation.metrics.videoscore import VideoScore

    scores = queue.map(VideoScore(settings.videoscore, device), list(takes.values()), VIDEOSCORE, threads=False)
    for place, outputs in zip(takes, scores, strict=True):
        measured.record(place, outputs, "videoscore_")
    return None
