"""Samples the validation prompts during training, so that a checkpoint is chosen by what it makes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from anialign import workspace
from anialign.models.generator.source import Source
from anialign.models.generator.store import Sample, SampleStore
from anialign.models.optical_flow import mean_flow
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.models.training.team import Team
from anialign.tasks.tracking import log_files

LOGGED_CLIPS = 4


def validator(
    source: Source, reference: list[dict[str, Any]], candidates: Path, work: Path, team: Team
) -> Callable[[int], dict[str, float]]:
    """`reference` holds each prompt's clip from before training. A checkpoint samples the same seeds."""
    reward, store = RewardModel.from_folder(workspace.REWARD), SampleStore(candidates, source)
    before = [(group["prompt"], Sample(**group["candidates"][0])) for group in reference]

    def measure(own: list[tuple[str, Sample]], folder: Path) -> list[tuple[Any, float]]:
        def one(job: tuple[str, Sample]) -> tuple[Any, float]:
            clip = folder / job[1].clip
            image = candidates / job[1].image
            return reward.judge(clip, job[0], image).scores["reward"], mean_flow(clip, image)

        return side_by_side(one, own, "validation, scoring")

    rewards, flows = np.array(team.each(lambda own: measure(own, candidates), before)).T

    def validate(step: int) -> dict[str, float]:
        def make(own: list[tuple[str, Sample]]) -> list[tuple[Any, float]]:
            store.sample([sample for _, sample in own], "validation", work)
            return measure(own, work)

        jobs = [
            (prompt, replace(sample, clip=_clip_name(step, number), latents=f"{step}/{number}.safetensors"))
            for number, (prompt, sample) in enumerate(before)
        ]
        new_rewards, new_flows = np.array(team.each(make, jobs)).T
        gains = new_rewards - rewards
        return {
            "validation_gain": float(gains.mean()),
            "validation_error": float(gains.std(ddof=1) / np.sqrt(len(gains))) if len(gains) > 1 else 0,
            "validation_motion": float((new_flows.mean() + 1e-9) / (flows.mean() + 1e-9)),
        }

    return validate


def log_validation_clips(work: Path, step: int) -> None:
    """Log the first few clips of that step's validation, whether this run or an interrupted one sampled them."""
    for clip in (work / _clip_name(step, number) for number in range(LOGGED_CLIPS)):
        if clip.exists():
            log_files(clip, f"samples/step-{step:05}")


def _clip_name(step: int, number: int) -> str:
    return f"{step}/prompt-{number}.mp4"
