"""Takes every measure of every variant's clips."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from anialign.errors import BadMedia, UserError
from anialign.models.evaluation.built_in import BuiltIn, diversity
from anialign.models.evaluation.cases import Case, Take
from anialign.models.evaluation.catalogue import MEASURES, VBENCH, VIDEOSCORE
from anialign.models.evaluation.vbench import run_vbench
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.progress import say, track
from anialign.settings import EvaluateSettings
from anialign.video import read_frames

Place = tuple[str, int, int]
"""Variant, prompt and seed."""


@dataclass
class Measured:
    values: dict[str, dict[str, np.ndarray]]
    """By variant and measure, each [prompt, seed]. NaN where there is no value."""
    networks: dict[str, str] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    bad_clips: list[str] = field(default_factory=list)

    def record(self, place: Place, found: Mapping[str, float | None], prefix: str = "") -> None:
        for name, value in found.items():
            self.values[place[0]][prefix + name][place[1:]] = np.nan if value is None else value


def takes_of(cases: Sequence[Case]) -> dict[Place, Take]:
    return {
        (variant, number, seed): take
        for number, case in enumerate(cases)
        for variant, own in case.takes.items()
        for seed, take in enumerate(own)
        if take
    }


def measure(cases: Sequence[Case], reward: RewardModel, settings: EvaluateSettings) -> Measured:
    shape = len(cases), max(len(own) for case in cases for own in case.takes.values())
    built_in = BuiltIn(settings.network)
    measured = Measured({variant: {name: np.full(shape, np.nan) for name in MEASURES} for variant in cases[0].takes})
    measured.networks |= built_in.networks
    truth = pkgutil.resolve_name(settings.truth) if settings.truth else None
    takes = takes_of(cases)

    def measure_prompt(number: int) -> None:
        case = cases[number]
        for variant, own in case.takes.items():
            for seed, take in ((seed, take) for seed, take in enumerate(own) if take):
                try:
                    found = reward.judge(take.clip, take.prompt, take.image).scores | built_in(take.clip, take.image)
                except BadMedia as error:
                    measured.bad_clips.append(str(error))
                    del takes[variant, number, seed]
                    continue
                found["truth"] = truth(read_frames(take.clip), case.prompt, case.image) if truth else None
                measured.record((variant, number, seed), found)
            clips = [takes[place].clip for seed in range(len(own)) if (place := (variant, number, seed)) in takes]
            if len(clips := clips + ([case.repeats[variant]] if variant in case.repeats else [])) > 1:
                image = next(take.image for take in own if take)
                measured.record((variant, number, 0), {"diversity": diversity(clips, image)})

    side_by_side(measure_prompt, range(len(cases)), "measuring prompts")
    if all(np.isnan(own["diversity"]).all() for own in measured.values.values()):
        measured.not_run["Diversity"] = "each prompt has one clip"
    for name, run in ((VBENCH, _vbench), (VIDEOSCORE, _videoscore)):
        try:
            if unset := run(measured, takes, settings):
                measured.not_run[name] = f"{unset} is not set"
        except UserError as error:
            measured.not_run[name] = str(error).rstrip(".")
            say(f"{name} did not run: {error}\nIn a workspace, `dvc repro -f -s evaluate` tries it again.")
    return measured


def _vbench(measured: Measured, takes: dict[Place, Take], settings: EvaluateSettings) -> str | None:
    if not settings.vbench:
        return "evaluate.vbench"
    places = [[place for place in takes if place[0] == variant] for variant in measured.values]
    results = [
        (own, run_vbench(settings.vbench, [takes[place] for place in own])) for own in track(places, VBENCH) if own
    ]
    for own, found in results:
        for row, place in enumerate(own):
            measured.record(place, {name: values[row] for name, values in found.items()}, "vbench_")
    return None


def _videoscore(measured: Measured, takes: dict[Place, Take], settings: EvaluateSettings) -> str | None:
    if not settings.videoscore.model:
        return "evaluate.videoscore.model"
    from anialign.models.evaluation.videoscore import VideoScore

    scorer = VideoScore(settings.videoscore)
    for place, take in track(takes.items(), VIDEOSCORE):
        measured.record(place, scorer(take), "videoscore_")
    return None
