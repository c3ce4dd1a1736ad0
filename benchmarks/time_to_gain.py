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

from anialign.config.settings import Lora, Settings
from anialign.demo.truth import true_quality
from anialign.io.video import read_frames
from anialign.models.algorithms.gapo import GAPO
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.generators.lora.adapter import Adapter
from anialign.models.generators.spec import ADAPTER_FILES, LazyGenerator
from anialign.models.parallel import thread_map
from anialign.models.rewards.composite import CompositeReward
from anialign.models.sampling.candidates import Candidates, sample_candidates, score_groups
from anialign.models.sampling.mining import mine_pairs
from anialign.models.sampling.store import Condition, SampleStore, requests_for
from anialign.models.training.data import StoredClip
from anialign.models.training.distributed import Distributed
from anialign.models.training.finetuning import Finetuning
from anialign.models.training.trainer import Trainer
from anialign.tasks.runtime.inputs import read_conditions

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

    def as_good_as(self, other: Point) -> bool:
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


def measure(seed: int, reward: CompositeReward) -> list[Point]:
    """Each seed draws its own training prompts. A larger budget adds to a smaller one's, and is charged for both."""
    train = read_conditions("train")
    prompts = [train[number] for number in np.random.default_rng(seed).permutation(len(train))]
    ladders = {"ours": ({}, OURS)} | {name: (changes, [rung]) for name, (changes, rung) in VARIATIONS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        trained = list(_paper(prompts, seed, reward, folder))
        for name, (changes, ladder) in ladders.items():
            trained += _ours(name, Settings(seed=seed).changed(changes), ladder, prompts, reward, folder / name)
        return list(_judged(trained, seed, folder))


def means(runs: Sequence[Sequence[Point]]) -> list[Point]:
    """Return each point's mean over the seeds."""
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
        getattr(point, cost) / min((getattr(rival, cost) for rival in ours if rival.as_good_as(point)), default=np.inf)
        for number, point in enumerate(paper)
        if all(point.truth_gain > smaller.truth_gain for smaller in paper[:number])
    ]


def _paper(
    prompts: Sequence[Condition], seed: int, reward: CompositeReward, folder: Path
) -> Iterator[tuple[Point, Path]]:
    recipe, preparing = Recipe(reward.anime, folder, seed), Meter()
    for count, steps, rate, beta in PAPER:
        with preparing.running():
            recipe.add_prompts(prompts[len(recipe.pairs) : count])
        with (training := Meter()).running():
            recipe.train(steps, rate, beta, out := folder / f"paper-{count}")
        yield _point("paper", count, preparing, training), out / ADAPTER_FILES[0]


def _ours(
    name: str,
    settings: Settings,
    ladder: list[Rung],
    prompts: Sequence[Condition],
    reward: CompositeReward,
    folder: Path,
) -> Iterator[tuple[Point, Path]]:
    """Make the stages' library calls from an empty store and cache, with the networks loaded as the paper's are."""
    os.environ["ANIALIGN_CACHE"], generator = str(folder / "cache"), LazyGenerator(settings.generator)
    shortcuts, groups, done, preparing = generator.shortcuts(settings.generate), [], 0, Meter()
    store, _ = SampleStore(folder, generator), (generator.model.experts, generator.model.vae, generator.digest)
    for count, steps, rate, beta in ladder:
        with preparing.running():
            new = sample_candidates(store, prompts[done:count], [], settings, shortcuts, lambda: reward)
            groups += score_groups(new.groups, folder, reward)
        done = count
        with (training := Meter()).running():
            pairs, _ = mine_pairs(groups, settings.mine)
            given = {"steps": steps, "learning_rate": rate, "beta": beta}
            inputs = folder, Candidates(), pairs, reward, shortcuts, settings.changed({"finetune": given})
            loop = Finetuning(generator, "gapo", *inputs).training(folder / f"checkpoints-{count}", Distributed())
            loop.run()
            loop.trainer.adapter.save([out := folder / f"{count}.safetensors"])
        yield _point(name, count, preparing, training), out


def _point(recipe: str, prompts: int, *meters: Meter) -> Point:
    return Point(recipe, prompts, sum(meter.seconds for meter in meters), sum(meter.passes for meter in meters))


def _judged(trained: Sequence[tuple[Point, Path]], seed: int, folder: Path) -> Iterator[Point]:
    """Judge each adapter on test prompts, with the model's ordinary sampling."""
    generator = LazyGenerator(Settings().generator)
    store, tuning = SampleStore(folder / "test", generator), generator.preset.tuning
    requests = requests_for(read_conditions("test")[:TEST_PROMPTS], seed, 1)
    adapters = [(), *((Lora(file=str(file)),) for _, file in trained)]
    samples = [store.fetch(requests, "test clips", adapter) for adapter in adapters]
    held_out = [StoredClip(store.folder / sample.condition, store.folder / sample.latents) for sample in samples[0]]
    trainer, errors = Trainer(Adapter(generator.model, tuning, 0), GAPO(), tuning, 0, Distributed()), []
    for adapter in adapters:
        store.set_loras(adapter)
        errors.append(trainer.held_out_error(held_out))

    def figures(number: int) -> list[tuple[float, float]]:
        clips, condition = [store.folder / variant[number].clip for variant in samples], requests[number].condition
        return [(true_quality(read_frames(clip), condition.prompt, condition.image), acting_of(clip)) for clip in clips]

    truth, acting = np.mean(thread_map(figures, range(len(requests)), "judging"), axis=0).T
    for n, (point, _) in enumerate(trained, 1):
        yield replace(
            point, truth_gain=truth[n] - truth[0], motion_ratio=acting[n] / acting[0], drift=errors[n] / errors[0]
        )
