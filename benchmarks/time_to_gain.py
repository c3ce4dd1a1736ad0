"""True gain against time and passes, for the paper's recipe and for ours. Part of `speed.py`."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from diffusers import CogVideoXTransformer3DModel
from paper_recipe import Recipe

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.demo.truth import true_quality
from anialign.models.generator.adapter import Adapter
from anialign.models.generator.description import ADAPTER_FILES
from anialign.models.generator.source import Source
from anialign.models.generator.store import SampleStore
from anialign.models.optical_flow import mean_flow
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.models.training.clips import Clip
from anialign.models.training.loop import Training
from anialign.models.training.step import Trainer
from anialign.models.training.team import Team
from anialign.settings import Lora, Settings
from anialign.tasks import finetune, generate, mine, score
from anialign.tasks.sampling import requests_for
from anialign.video import read_frames

# Prompts, steps, learning rate and beta: the best found for each budget, on the validation prompts. Prompts come in
# fours, which fill two threads' batches.
Rung = tuple[int, int, float, float]
PAPER: list[Rung] = [(8, 16, 3.1e-3, 200), (12, 32, 1.25e-3, 200), (24, 32, 1.25e-3, 150), (48, 32, 1.55e-3, 150)]
OURS: list[Rung] = [
    (4, 8, 5e-3, 200),
    (8, 8, 5e-3, 200),
    (16, 8, 5.6e-3, 200),
    (24, 16, 2.2e-3, 200),
    (48, 32, 1.25e-3, 200),
]
# Each on one budget, to show what a technique contributes.
VARIATIONS: dict[str, tuple[dict[str, Any], Rung]] = {
    "ours, no shortcuts": ({"generate": {"shortcuts": False}}, PAPER[1]),
    "ours, ordinary candidates": ({"generate": {"steps": 10, "guided_share": 1}}, OURS[2]),
    "ours, with previews": ({"generate": {"preview": 2}}, OURS[2]),
}
TEST_PROMPTS = 48


@dataclass(frozen=True)
class Point:
    recipe: str
    prompts: int
    seconds: float = 0
    passes: float = 0
    truth_gain: float = 0
    motion_ratio: float = 1
    drift: float = 1

    def as_good_as(self, other: "Point") -> bool:
        return (
            self.truth_gain >= other.truth_gain
            and self.motion_ratio >= other.motion_ratio
            and self.drift <= other.drift
        )


class Meter:
    seconds, passes = 0.0, 0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Adds the block's time and passes. A pass that keeps gradients is followed by a backward, which counts two."""
        counts = []

        def count(module: torch.nn.Module, _: Any, output: Any) -> None:
            if isinstance(module, CogVideoXTransformer3DModel):
                counts.append(len(output[0]) * (3 if torch.is_grad_enabled() else 1))

        start = time.perf_counter()
        with torch.nn.modules.module.register_module_forward_hook(count):
            yield
        self.seconds, self.passes = self.seconds + time.perf_counter() - start, self.passes + sum(counts)


def measure(seed: int, reward: RewardModel) -> list[Point]:
    """Each seed draws its own training prompts. A larger budget adds to a smaller one's, and is charged for both."""
    train = read_split_prompts(workspace.DATASET, "train")
    prompts = [train[number] for number in np.random.default_rng(seed).permutation(len(train))]
    ladders = {"ours": ({}, OURS)} | {name: (changes, [rung]) for name, (changes, rung) in VARIATIONS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        trained = list(_paper(prompts, seed, reward, folder))
        for name, (changes, ladder) in ladders.items():
            trained += _ours(name, Settings(seed=seed).changed(changes), ladder, prompts, reward, folder / name)
        return list(_judged(trained, seed, folder))


def means(runs: Sequence[Sequence[Point]]) -> list[Point]:
    """Over the seeds."""
    figures = list(Point.__dataclass_fields__)[2:]
    return [
        replace(alike[0], **{name: fmean(getattr(point, name) for point in alike) for name in figures})
        for alike in zip(*runs, strict=True)
    ]


def speed_ups(points: Sequence[Point], cost: str) -> list[float]:
    """For each of the paper's budgets: its cost, over that of our cheapest as good. 0 where we have none.

    A budget that gains no more than a smaller one is left out: no one would spend it, and it would flatter us.
    """
    paper, ours = ([point for point in points if point.recipe == recipe] for recipe in ("paper", "ours"))
    return [
        getattr(point, cost) / min((getattr(own, cost) for own in ours if own.as_good_as(point)), default=np.inf)
        for number, point in enumerate(paper)
        if all(point.truth_gain > smaller.truth_gain for smaller in paper[:number])
    ]


def _paper(prompts: Sequence[Prompt], seed: int, reward: RewardModel, folder: Path) -> Iterator[tuple[Point, Path]]:
    recipe, preparing = Recipe(reward, folder, seed), Meter()
    for count, steps, rate, beta in PAPER:
        with preparing.running():
            recipe.add_prompts(prompts[len(recipe.pairs) : count])
        with (training := Meter()).running():
            recipe.train(steps, rate, beta, out := folder / f"paper-{count}")
        yield _point("paper", count, preparing, training), out / ADAPTER_FILES[0]


def _ours(
    name: str, settings: Settings, ladder: list[Rung], prompts: Sequence[Prompt], reward: RewardModel, folder: Path
) -> Iterator[tuple[Point, Path]]:
    """The stages' own functions, from an empty store and cache, with the networks loaded as the paper's are."""
    os.environ["ANIALIGN_CACHE"], source = str(folder / "cache"), Source(settings.generator)
    shortcuts, groups, done, preparing = source.shortcuts(settings.generate), [], 0, Meter()
    store, _ = SampleStore(folder, source), (source.generator.experts, source.generator.vae, source.digest)
    for count, steps, rate, beta in ladder:
        with preparing.running():
            new = generate.sample(settings, store, shortcuts, prompts[done:count], [], reward)["groups"]
            score.score_groups(new, folder, reward)
        groups, done = groups + new, count
        with (training := Meter()).running():
            pairs, _ = finetune.clips_of(mine.pairs_of(groups, [], settings)[0], [], folder)
            tuning = replace(source.tuning(settings.finetune, shortcuts), steps=steps, learning_rate=rate, beta=beta)
            trainer = Trainer(Adapter(source.generator, tuning, settings.seed), "gapo", tuning, settings.seed, Team())
            Training(trainer, pairs, [], folder / f"{count}.pt", settings.finetune).run()
            trainer.adapter.save([out := folder / f"{count}.safetensors"])
        yield _point(name, count, preparing, training), out


def _point(recipe: str, prompts: int, *meters: Meter) -> Point:
    return Point(recipe, prompts, sum(each.seconds for each in meters), sum(each.passes for each in meters))


def _judged(trained: Sequence[tuple[Point, Path]], seed: int, folder: Path) -> Iterator[Point]:
    """On test prompts, with the model's ordinary sampling."""
    source = Source(Settings().generator)
    store, tuning = SampleStore(folder / "test", source), source.preset.tuning
    requests = requests_for(read_split_prompts(workspace.DATASET, "test")[:TEST_PROMPTS], seed, 1)
    adapters = [(), *((Lora(file=str(file)),) for _, file in trained)]
    samples = [store.fetch(requests, "test clips", adapter) for adapter in adapters]
    held_out = [Clip(store.folder / each.condition, store.folder / each.latents) for each in samples[0]]
    trainer, errors = Trainer(Adapter(source.generator, tuning, 0), "gapo", tuning, 0, Team()), []
    for adapter in adapters:
        store.wear(adapter)
        errors.append(trainer.held_out_error(held_out))

    def figures(number: int) -> list[tuple[float, float]]:
        clips, request = [store.folder / own[number].clip for own in samples], requests[number]
        return [(true_quality(read_frames(clip), request.prompt, request.image), mean_flow(clip)) for clip in clips]

    truth, flow = np.mean(side_by_side(figures, range(len(requests)), "judging"), axis=0).T
    for n, (point, _) in enumerate(trained, 1):
        yield replace(
            point, truth_gain=truth[n] - truth[0], motion_ratio=flow[n] / flow[0], drift=errors[n] / errors[0]
        )
