"""What each way of training truly gains, in a workspace of a made world that has run up to `mine`.

    python benchmarks/alignment.py WORKSPACE limits control sft dpo gapo online
    python benchmarks/alignment.py WORKSPACE gapo,prompts=4 gapo,rescaled=8 gapo,beta=200,learning_rate=1e-3

A row is an algorithm, then any settings under `finetune`, the number of `prompts` to train on, or a factor by which
the model is `rescaled`. `control` is SFT on random candidates, and `limits` gives what there is to gain. A seed changes
the adapter's start, the order and noise of training, and any rollouts. The candidates and the test seeds stay.
"""

import os
import random
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer

from anialign import plugins, workspace
from anialign.config.params import read_settings
from anialign.config.settings import Settings
from anialign.demo.animation import Faults, animate
from anialign.demo.rescaling import rescale
from anialign.demo.scene import Scene
from anialign.demo.sprites.truth import answers_file, match_for, right_variety
from anialign.io.files import digest, read_json, write_json
from anialign.io.video import read_frames
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.evaluation.statistics import gain, ratio, win_rate
from anialign.models.generators.spec import LazyGenerator
from anialign.models.parallel import thread_map
from anialign.models.rewards.composite import total
from anialign.models.sampling.store import Condition, SampleStore, StoredSample, requests_for
from anialign.models.training.distributed import Distributed
from anialign.models.training.finetuning import Finetuning
from anialign.reports.summary import interval_text
from anialign.tasks.finetune import finetuning_for
from anialign.tasks.runtime.inputs import open_store, read_conditions, read_reward

FOLDER = workspace.WORK / "alignment"
TAKES, BEST_OF = 2, 8
STYLES = {"truth": "+.3f", "wins": ".0%", "motion": ".2f"}


class Trial:
    """The test prompts, and the baseline's takes of them."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.conditions = settings, read_conditions("test")
        self.truth = plugins.load(str(settings.evaluate.truth), "evaluate.truth")
        self.has_answers = answers_file(Path(str(self.conditions[0].image))).exists()

    @cached_property
    def baseline(self) -> dict[str, Any]:
        return self.measured(open_store(self.settings), None, TAKES)

    def measured(self, store: SampleStore, adapter: Path | None, count: int) -> dict[str, Any]:
        """Return the takes' `truth` and `acting`, each as [prompt, take], and the `variety` among right answers."""
        requests = requests_for(self.conditions, 0, count)
        samples = store.fetch(requests, "test clips", store.generator.adapter(adapter) if adapter else ())

        def measure(job: tuple[Condition, StoredSample]) -> tuple[float, float, Any]:
            condition, take = job[0], job[1].take(job[0].prompt, store.folder)
            frames = read_frames(take.clip)
            match = match_for(frames, Path(str(condition.image))) if self.has_answers else None
            return self.truth(frames, condition.prompt, condition.image), acting_of(take.clip, take.image), match

        jobs = [(request.condition, sample) for request, sample in zip(requests, samples, strict=True)]
        truth, acting, matches = np.array(thread_map(measure, jobs, "measuring"), object).T.reshape(3, -1, count)
        return {
            "truth": truth.astype(float),
            "acting": acting.astype(float),
            "variety": right_variety(matches) if self.has_answers else None,
            "takes": [sample.take(condition.prompt, store.folder) for condition, sample in jobs],
        }

    def compared(self, tuned: dict[str, Any]) -> dict[str, Any]:
        before = self.baseline
        return {
            "truth": gain(tuned["truth"], before["truth"]),
            "wins": win_rate(tuned["truth"], before["truth"]),
            "motion": ratio(tuned["acting"], before["acting"]),
            "variety": tuned["variety"] and tuned["variety"] / before["variety"],
        }

    def limits(self) -> dict[str, float]:
        """Return the baseline's true quality, and the gains of the best of eight takes and of a perfect generator."""
        store = open_store(self.settings)
        many = self.measured(store, None, BEST_OF)
        truth, mean = many["truth"], many["truth"].mean()
        rewards = np.reshape([total(scores) for scores in read_reward().score(many["takes"], "scoring")], truth.shape)
        perfect = [
            self.truth(through_vae(store.generator, real_clip(condition)), condition.prompt, condition.image)
            for condition in self.conditions
        ]
        return {
            "baseline": mean,
            "right variety": many["variety"] or np.nan,
            "best of eight, by truth": truth.max(axis=1).mean() - mean,
            "best of eight, by reward": np.take_along_axis(truth, rewards.argmax(axis=1)[:, None], 1).mean() - mean,
            "real clips through the VAE": np.mean(perfect) - mean,
        }

    def row(self, row: str, seed: int) -> dict[str, Any]:
        """Train and measure, unless that has been done. The adapter stays in the row's folder."""
        finetuning = finetuning_of(row, self.settings.changed({"seed": seed}))
        folder = FOLDER / f"{row}-{seed}-{digest(finetuning.key(), self.settings.evaluate.truth)[:8]}"
        if not (folder / "figures.json").exists():
            shutil.rmtree(folder / "adapter", ignore_errors=True)
            training = finetuning.training(folder / "work", Distributed())
            finetuning.save(training, training.run(), folder / "adapter")
            shutil.rmtree(folder / "work")
            with tempfile.TemporaryDirectory() as clips:
                tuned = self.measured(SampleStore(Path(clips), finetuning.generator), folder / "adapter", TAKES)
            write_json(folder / "figures.json", self.compared(tuned))
        return read_json(folder / "adapter/adapter.json") | read_json(folder / "figures.json")


def finetuning_of(row: str, settings: Settings) -> Finetuning:
    name, *assignments = row.split(",")
    changes = dict(assignment.split("=") for assignment in assignments)
    prompts, factor = int(changes.pop("prompts", 0)), float(changes.pop("rescaled", 0))
    finetuning = finetuning_for(settings.changed({"finetune": changes}), "sft" if name == "control" else name)
    rng, pairs = random.Random(settings.seed), finetuning.pairs
    if name == "control":
        takes = [(group.prompt, rng.choice(group.samples)) for group in finetuning.candidates.groups]
        pairs = [replace(pairs[0], prompt=prompt, condition=take.condition, won=take.latents) for prompt, take in takes]
    generator = rescaled(finetuning.generator, factor) if factor else finetuning.generator
    return replace(finetuning, generator=generator, pairs=rng.sample(pairs, prompts) if prompts else pairs)


def rescaled(generator: LazyGenerator, factor: float) -> LazyGenerator:
    """Return a copy that samples alike. As a mere folder, it gets none of a small preset's own values."""
    if not (folder := FOLDER / f"rescaled-{factor:g}").exists():
        rescale(generator.folder, folder, factor)
    sampler = {name: asdict(generator.sampler)[name] for name in ("steps", "guidance", "dynamic_guidance")}
    return LazyGenerator(generator.settings.model_copy(update={"model": str(folder), **sampler}))


def real_clip(condition: Condition) -> np.ndarray:
    image = Path(str(condition.image))
    if not answers_file(image).exists():
        return animate(Scene.numbered(int(image.stem.removeprefix("scene-"))), Faults())
    return random.Random(image.stem).choice(np.load(answers_file(image))["answers"])


@torch.no_grad()
def through_vae(generator: LazyGenerator, frames: np.ndarray) -> np.ndarray:
    vae, pixels = generator.model.vae, torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 127.5 - 1
    decoded = vae.decode(vae.encode(pixels.to(vae.device, vae.dtype)).latent_dist.mean).sample[0].float().cpu()
    return ((decoded.clamp(-1, 1) + 1) * 127.5).round().byte().permute(1, 2, 3, 0).numpy()


def line(results: Sequence[dict[str, Any]]) -> str:
    """Return the means over the seeds, or one seed's figures with their intervals."""
    if len(results) == 1:
        [one] = results
        figures = [f"{name} {interval_text(one[name], style)}" for name, style in STYLES.items()]
        figures.append(
            f"step {one['steps']} at strength {one['strength']:g}, validation {one['validation_gain'] or 0:+.3f}"
        )
    else:
        figures = [
            f"{name} {np.mean([one[name]['mean'] for one in results]):{style}}" for name, style in STYLES.items()
        ]
    varieties = [one["variety"] for one in results if one["variety"] is not None]
    return ", ".join(figures + ([f"right variety {np.mean(varieties):.2f}"] if varieties else []))


def main(folder: Path, rows: list[str], seeds: int = 3) -> None:
    os.chdir(folder)
    workspace.require_workspace()
    trial = Trial(read_settings(workspace.PARAMS))
    for row in rows:
        if row == "limits":
            print("\n".join(f"{name}: {value:.3f}" for name, value in trial.limits().items()), flush=True)
            continue
        results = []
        for seed in range(seeds):
            results.append(trial.row(row, seed))
            print(f"{row}, seed {seed}: {line(results[-1:])}", flush=True)
        if seeds > 1:
            print(f"{row}: {line(results)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
