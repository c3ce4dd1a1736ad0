"""Stage: sample the baseline and each adapter on the test prompts with the same seeds, and compare them."""

import pkgutil
from collections.abc import Sequence
from typing import Any

import mlflow
import numpy as np

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.dimensions import DIMENSIONS
from anialign.files import read_json, write_json, write_text
from anialign.formats import read_manifest
from anialign.models import comparison
from anialign.models.generator.source import Source
from anialign.models.generator.store import Request, Sample, SampleStore
from anialign.models.optical_flow import mean_flow
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.report.evaluation import Shown, evaluation_page
from anialign.settings import Settings
from anialign.tasks.sampling import requests_for
from anialign.tasks.tracking import log_figures, tracked
from anialign.video import read_frames

VARIANTS = ("sft", "dpo", "gapo")
Measures = dict[str, np.ndarray]
"""Each is [prompt, seed]."""


def run(settings: Settings) -> None:
    prompts = read_split_prompts(workspace.DATASET, "test")
    adapters = {name: read_manifest(workspace.ADAPTERS / name, "adapter") for name in VARIANTS}
    trained = [name for name in VARIANTS if not adapters[name]["empty_because"]] if prompts else []
    reward = RewardModel.from_folder(workspace.REWARD)
    with tracked("evaluate", settings):
        measures, gallery = _sample_and_measure(prompts, trained, reward, settings) if trained else ({}, [])
        variants = {name: _compare(measures[name], measures["baseline"], adapters[name]) for name in trained}
        if "gapo" in variants:
            reasons = comparison.objections(variants["gapo"], len(prompts), settings.evaluate.min_motion_ratio)
        else:
            reasons = [adapters["gapo"]["empty_because"] or "there are no test prompts"]
        if reward.ratings == "none":
            reasons.append("no ratings stand behind the reward")
        evaluation = {
            "prompts": len(prompts),
            "promoted": None if reasons else "gapo",
            "reasons": reasons,
            "simulated_ratings": reward.ratings == "simulated",
            "variants": variants,
            "gapo_against": {name: _gains(measures["gapo"], measures[name]) for name in trained if name != "gapo"},
        }
        write_json(workspace.EVALUATION, evaluation)
        reports = read_json(workspace.REWARD_REPORT), read_json(workspace.MINING_REPORT)
        write_text(workspace.REPORT_PAGE, evaluation_page(evaluation, *reports, gallery))
        log_figures(variants)
        mlflow.log_artifact(str(workspace.REPORT_PAGE))


def _sample_and_measure(
    prompts: Sequence[Prompt], trained: Sequence[str], reward: RewardModel, settings: Settings
) -> tuple[dict[str, Measures], list[Shown]]:
    source = Source(settings.generator, settings.compute)
    store = SampleStore(workspace.SAMPLES, source, source.rendering(settings.evaluate.render))
    count = settings.evaluate.samples
    requests = requests_for(prompts, settings.seed, count)
    adapters = {"baseline": ()} | {name: source.adapter(workspace.ADAPTERS / name) for name in trained}
    samples = {name: store.fetch(requests, name, adapter) for name, adapter in adapters.items()}
    truth = pkgutil.resolve_name(settings.evaluate.truth) if settings.evaluate.truth else None

    def measure(request: Request, sample: Sample) -> dict[str, float | None]:
        clip = store.folder / sample.clip
        return reward.judge(clip, request.prompt, store.folder / sample.image).scores | {
            "flow": mean_flow(clip),
            "truth": truth(read_frames(clip), request.prompt, request.image) if truth else None,
        }

    rows = side_by_side(
        lambda index: {name: measure(requests[index], samples[name][index]) for name in samples},
        range(len(requests)),
        "measuring prompts",
    )
    measures = {
        name: {key: np.array([row[name][key] for row in rows], float).reshape(-1, count) for key in rows[0][name]}
        for name in samples
    }
    gallery = [
        Shown(
            prompt.prompt,
            store.folder / samples["baseline"][number * count].image,
            {name: store.folder / samples[name][number * count].clip for name in samples},
            {name: measures[name]["reward"][number, 0] for name in samples},
        )
        for number, prompt in enumerate(prompts)
    ]
    return measures, gallery


def _gains(variant: Measures, other: Measures) -> dict[str, Any]:
    return {f"{name}_gain": comparison.gain(variant[name], other[name]) for name in ("reward", "truth")}


def _compare(variant: Measures, baseline: Measures, adapter: dict[str, Any]) -> dict[str, Any]:
    return {
        **_gains(variant, baseline),
        "win_rate": comparison.win_rate(variant["reward"], baseline["reward"]),
        "motion_ratio": comparison.ratio(variant["flow"], baseline["flow"]),
        "dimension_gains": {name: comparison.gain(variant[name], baseline[name]) for name in DIMENSIONS},
        **{key: adapter[key] for key in ("drift", "steps", "stopped")},
    }
