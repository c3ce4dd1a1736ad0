"""True gain against time and passes, for the paper's recipe and for ours. Part of `speed.py`."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from paper_recipe import CANDIDATES, PAIRS_PER_STEP, Recipe

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.demo.truth import true_quality
from anialign.models.generator.adapter import Adapter
from anialign.models.generator.description import ADAPTER_FILES
from anialign.models.generator.loras import wear
from anialign.models.generator.source import Source
from anialign.models.generator.store import SampleStore
from anialign.models.optical_flow import mean_flow
from anialign.models.reward.model import RewardModel
from anialign.models.training.clips import Clip
from anialign.models.training.loop import Training
from anialign.models.training.step import Trainer
from anialign.models.training.team import Team
from anialign.settings import Lora, Settings
from anialign.tasks import finetune, generate, mine, score
from anialign.tasks.sampling import requests_for
from anialign.video import read_frames

# Prompts, steps, learning rate and beta: the best found for each budget, on the validation prompts.
Rung = tuple[int, int, float, float]
PAPER: list[Rung] = [(12, 25, 2e-3, 300), (24, 25, 2e-3, 300), (48, 100, 5e-4, 300)]
CHEAP = {"generate": {"steps": 4, "guided_share": 0.5}, "finetune": {"least_noise": 0.85}}
OURS: dict[str, tuple[dict, list[Rung]]] = {
    "ours, ordinary candidates": ({"finetune": CHEAP["finetune"]}, [(16, 25, 2e-3, 300)]),
    "ours": (CHEAP, [(8, 12, 3e-3, 300), (16, 16, 2e-3, 300), (32, 25, 1.5e-3, 300)]),
}
TEST_PROMPTS = 40
# A reference pass, a forward and a backward as two, for each side.
PASSES_PER_STEP = 8 * PAIRS_PER_STEP


@dataclass(frozen=True)
class Point:
    recipe: str
    seed: int
    prompts: int
    seconds: float
    passes: int
    truth_gain: float = 0
    motion_ratio: float = 1
    drift: float = 1


def measure(seed: int, reward: RewardModel) -> list[Point]:
    """Each seed draws its own training prompts. A larger budget adds to a smaller one's, and is charged for both."""
    train = read_split_prompts(workspace.DATASET, "train")
    prompts = [train[number] for number in np.random.default_rng(seed).permutation(len(train))]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        trained = list(_paper(prompts, seed, reward, folder))
        for name, (changes, ladder) in OURS.items():
            trained += _ours(name, Settings(seed=seed).changed(changes), ladder, prompts, reward, folder)
        return list(_judged(trained, seed, folder))


def speed_ups(points: Sequence[Point], cost: str, recipe: str = "ours") -> list[float]:
    """For each of the paper's budgets: its cost, over that of our cheapest as good in gain, motion and drift."""
    means = {
        key: np.mean(
            [[getattr(p, cost), p.truth_gain, p.motion_ratio, p.drift] for p in points if (p.recipe, p.prompts) == key],
            axis=0,
        )
        for key in dict.fromkeys((point.recipe, point.prompts) for point in points)
    }
    ours = [own for (name, _), own in means.items() if name == recipe]

    def ratio(paper: np.ndarray) -> float:
        as_good = [own[0] for own in ours if own[1] >= paper[1] and own[2] >= paper[2] and own[3] <= paper[3]]
        return float(paper[0] / min(as_good)) if as_good else 0

    return [ratio(own) for (name, _), own in means.items() if name == "paper"]


def _paper(prompts: Sequence[Prompt], seed: int, reward: RewardModel, folder: Path) -> Iterator[tuple[Point, Path]]:
    recipe, preparing = Recipe(reward, folder, seed), 0.0
    for count, steps, rate, beta in PAPER:
        start, out = time.perf_counter(), folder / f"paper-{count}"
        recipe.add_prompts(prompts[len(recipe.pairs) : count])
        preparing += (middle := time.perf_counter()) - start
        recipe.train(steps, rate, beta, out)
        passes = count * CANDIDATES * Source(Settings().generator).sampler.passes + steps * PASSES_PER_STEP
        yield Point("paper", seed, count, preparing + time.perf_counter() - middle, passes), out / ADAPTER_FILES[0]


def _ours(
    name: str, settings: Settings, ladder: list[Rung], prompts: Sequence[Prompt], reward: RewardModel, folder: Path
) -> Iterator[tuple[Point, Path]]:
    """The stages' own functions, from an empty store and cache."""
    workspace.SAMPLES, os.environ["ANIALIGN_CACHE"] = folder / name, str(folder / name / "cache")
    source, groups, preparing = Source(settings.generator), [], 0.0
    _ = source.generator.experts, source.digest
    for count, steps, rate, beta in ladder:
        start, out = time.perf_counter(), folder / f"{name}-{count}.safetensors"
        new = generate.sample(settings, source, prompts[len(groups) : count], [])["groups"]
        score.score_groups(new, workspace.SAMPLES, reward)
        groups += new
        preparing += (middle := time.perf_counter()) - start
        pairs, _ = finetune.clips_of(mine.pairs_of(groups, [], settings)[0], [], workspace.SAMPLES)
        tuning = replace(source.tuning(settings.finetune), steps=steps, learning_rate=rate, beta=beta)
        trainer = Trainer(Adapter(source.generator, tuning, settings.seed), "gapo", tuning, settings.seed, Team())
        Training(trainer, pairs, [], out.with_suffix(".pt"), settings.finetune).run()
        trainer.adapter.save([out])
        passes = count * CANDIDATES * source.drafting(settings.generate).passes + steps * PASSES_PER_STEP
        yield Point(name, settings.seed, count, preparing + time.perf_counter() - middle, passes), out


def _judged(trained: Sequence[tuple[Point, Path]], seed: int, folder: Path) -> Iterator[Point]:
    """On test prompts, with the model's ordinary sampling."""
    source, requests = (
        Source(Settings().generator),
        requests_for(read_split_prompts(workspace.DATASET, "test")[:TEST_PROMPTS], seed, 1),
    )
    store = SampleStore(folder / "test", source)
    held_out = [
        Clip(store.folder / each.condition, store.folder / each.latents) for each in store.fetch(requests, "baseline")
    ]
    trainer = Trainer(Adapter(source.generator, source.preset.tuning, 0), "gapo", source.preset.tuning, 0, Team())

    def figures(*loras: Lora) -> np.ndarray:
        clips = [store.folder / sample.clip for sample in store.fetch(requests, "test clips", loras)]
        wear(source.generator, loras)
        truth = [
            true_quality(read_frames(clip), each.prompt, each.image) for clip, each in zip(clips, requests, strict=True)
        ]
        return np.array([np.mean(truth), np.mean(list(map(mean_flow, clips))), trainer.held_out_error(held_out)])

    base = figures()
    for point, file in trained:
        found = figures(Lora(file=str(file)))
        yield replace(point, truth_gain=found[0] - base[0], motion_ratio=found[1] / base[1], drift=found[2] / base[2])
