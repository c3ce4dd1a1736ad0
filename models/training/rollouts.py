"""Samples and scores clips with the adapter as it is in training: to choose a checkpoint, or to learn from."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from anialign.io.files import derived_seed
from anialign.models.algorithms.base import Example, in_epochs
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.parallel import batched, thread_map
from anialign.models.rewards.composite import CompositeReward, total
from anialign.models.sampling.candidates import Candidates
from anialign.models.sampling.store import SampleStore, StoredSample
from anialign.models.training.data import StoredClip
from anialign.models.training.distributed import Distributed

Job = tuple[str, StoredSample]
"""A prompt, and the names of a clip of it."""
FIRST_CLIPS = 4


@dataclass
class Rollouts:
    """This is the `TrainingData` that an algorithm is given."""

    store: SampleStore
    """The candidates' folder, which has the conditions."""
    candidates: Candidates
    pairs: Sequence[Example]
    reward: CompositeReward
    work: Path
    """Where the new clips go."""
    seed: int
    distributed: Distributed
    drafts: SampleStore
    """The same folder, with the candidates' cheaper sampler."""
    group_size: int
    motion_floor: float

    def rollouts(self, step: int, prompts: int, clips: int) -> list[Example]:
        """Sample and score `clips` clips of each of `prompts` training prompts. A clip that is NaN is left out."""
        # By now every process has finished the step before the last.
        shutil.rmtree(self.work / f"rollouts/{step - 2}", ignore_errors=True)
        # An algorithm may ask twice in one step, and so for other prompts at the same places.
        folder = f"rollouts/{step}/{prompts}x{clips}"
        jobs = [
            (
                group.prompt,
                _renamed(group.samples[0], f"{folder}/{place}-{take}", derived_seed(self.seed, step, place, take)),
            )
            for place, group in enumerate(in_epochs(self.candidates.prompts, self.seed, step, prompts))
            for take in range(clips)
        ]
        scored = zip((sample for _, sample in jobs), *self._sample(self.drafts, jobs, "rollouts").tolist(), strict=True)
        examples = []
        for group in batched(list(scored), clips):
            ranked = [
                (StoredClip(self.store.folder / sample.condition, self.work / sample.latents), reward, acting)
                for sample, reward, acting in sorted(group, key=lambda clip: -clip[1])
                if not self.store.failed(sample, self.work)
            ]
            if ranked:
                examples.append(Example(*zip(*ranked, strict=True)))
        return examples

    def first_clips(self) -> list[StoredClip]:
        """Sample a few clips into `work`, for a training that has no others to measure its distance on."""
        samples = [
            _renamed(group.samples[0], f"first/{place}", place)
            for place, group in enumerate(self.candidates.prompts[:FIRST_CLIPS])
        ]
        # Every process makes them all, since FSDP needs equal calls.
        self.drafts.sample(samples, "first clips", self.work)
        return [StoredClip(self.store.folder / sample.condition, self.work / sample.latents) for sample in samples]

    def validate(self, folder: str) -> dict[str, float]:
        """Sample the validation prompts on the reference's seeds, and return how the clips compare with its clips."""
        old_rewards, old_acting = self._reference_scores
        jobs = [
            (prompt, _renamed(sample, f"{folder}/prompt-{number}", sample.seed))
            for number, (prompt, sample) in enumerate(self._reference)
        ]
        rewards, acting = self._sample(self.store, jobs, "validation")
        gains = rewards - old_rewards
        return {
            "validation_gain": float(gains.mean()),
            "validation_error": float(gains.std(ddof=1) / np.sqrt(len(gains))) if len(gains) > 1 else 0,
            "validation_motion": float((acting.mean() + 1e-9) / (old_acting.mean() + 1e-9)),
        }

    @property
    def _reference(self) -> list[Job]:
        return [(group.prompt, group.samples[0]) for group in self.candidates.reference]

    @cached_property
    def _reference_scores(self) -> np.ndarray:
        return np.array(self.distributed.map(lambda jobs: self._score(jobs, None, "validation"), self._reference)).T

    def _sample(self, store: SampleStore, jobs: Sequence[Job], label: str) -> np.ndarray:
        """Return the new clips' rewards and their acting."""

        def sample_and_score(shard: list[Job]) -> list[tuple[float, float]]:
            store.sample([sample for _, sample in shard], label, self.work)
            return self._score(shard, self.work, label)

        return np.array(self.distributed.map(sample_and_score, jobs)).T

    def _score(self, jobs: Sequence[Job], clips: Path | None, label: str) -> list[tuple[float, float]]:
        takes = [sample.take(prompt, self.store.folder, clips) for prompt, sample in jobs]
        acting = thread_map(lambda take: acting_of(take.clip, take.image), takes, f"{label}, motion")
        return list(zip(map(total, self.reward.score(takes, f"{label}, scoring")), acting, strict=True))


def _renamed(sample: StoredSample, stem: str, seed: int) -> StoredSample:
    return replace(sample, seed=seed, clip=f"{stem}.mp4", latents=f"{stem}.safetensors")
