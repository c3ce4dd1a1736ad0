"""Scores a group by the clean clips that its first steps predict, so that only its best and worst are finished."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from anialign.files import digest, read_json, write_json
from anialign.models.generator.store import Request, Sample, SampleStore
from anialign.models.mining import Scored, mine_pair
from anialign.models.optical_flow import mean_flow
from anialign.models.parallel import in_runs
from anialign.models.reward.model import RewardModel
from anialign.settings import Lora
from anialign.video import write_video

if TYPE_CHECKING:
    from torch import Tensor

# Not the settings of `mine`, which would then decide what is sampled. Mining judges the finished pair again.
MIN_GAP, MOTION_FLOOR = 0.01, 0.9


@dataclass(frozen=True)
class Glimpse:
    scored: dict[int, list[Scored]]
    """The group's sound clips, by the number of steps that they had had."""
    predictions: dict[Sample, Sequence["Tensor"]]
    pass_seconds: float
    scoring_seconds: float
    """For one preview, decoding included."""


def chosen(group: Sequence[Scored]) -> tuple[Scored, ...]:
    """The winner and the loser, or none."""
    pair = mine_pair(group, MIN_GAP, MOTION_FLOOR) if group else ""
    return () if isinstance(pair, str) else pair


def choice_name(group: Sequence[Sample], steps: int) -> str:
    """Its file in the store. A choice stands whatever the reward becomes, so that new ratings cost no sampling."""
    return f"choices/{digest([sample.clip for sample in group], steps)}.json"


class Previews:
    def __init__(self, store: SampleStore, reward: RewardModel) -> None:
        self.store, self.reward = store, reward

    def fetch(
        self, requests: Sequence[Request], count: int, steps: int, adapter: tuple[Lora, ...]
    ) -> list[list[Sample]]:
        """Of each group of `count`, the two that were finished, or none; or all, where all were finished before."""
        store = self.store
        groups = in_runs(store.encode(requests, "candidates", adapter), count)

        def kept(group: Sequence[Sample]) -> list[Sample] | None:
            if store.has(choice := choice_name(group, steps)):
                return [group[place] for place in read_json(store.folder / choice)]
            return list(group) if all(map(store.finished, group)) else None

        prompts = {tuple(group): request.prompt for group, request in zip(groups, requests[::count], strict=True)}
        if waiting := [group for group in prompts if (own := kept(group)) is None or not all(map(store.finished, own))]:
            store.wear(adapter)
            store.each(lambda own: self._finish(own, prompts[own], steps, kept(own)), waiting, "candidates, groups")
        return [kept(group) or [] for group in groups]

    def glimpse(self, group: Sequence[Sample], prompt: str, steps: Sequence[int]) -> Glimpse:
        store, generator = self.store, self.store.source.generator
        scored: dict[int, list[Scored]] = {step: [] for step in steps}
        predictions: dict[Sample, Sequence[Tensor]] = {}
        start, scoring = time.perf_counter(), 0.0
        with tempfile.TemporaryDirectory() as folder:
            for batch in in_runs(group, generator.batch):
                taken = islice(generator.sampling(*store.inputs(batch)), max(steps))
                # Off the device, which also waits for it to finish.
                cleans, made = zip(*((clean.cpu(), prediction) for clean, prediction in taken), strict=True)
                predictions |= {sample: [each[row] for each in made] for row, sample in enumerate(batch)}
                sampled = time.perf_counter()
                for step in steps:
                    scored[step] += self._scored(batch, prompt, cleans[step - 1], Path(folder, "preview.mp4"))
                scoring += time.perf_counter() - sampled
        passes = len(group) * store.sampler.passes_in(max(steps))
        sampling = time.perf_counter() - start - scoring
        return Glimpse(scored, predictions, sampling / passes, scoring / (len(group) * len(steps)))

    def score(self, sample: Sample, prompt: str, clip: Path) -> Scored:
        reward = self.reward.judge(clip, prompt, self.store.folder / sample.image).scores["reward"]
        return Scored(sample.latents, reward or 0, mean_flow(clip, self.store.folder / sample.image))

    def _scored(self, batch: Sequence[Sample], prompt: str, latents: "Tensor", clip: Path) -> Iterator[Scored]:
        for sample, own, frames in zip(batch, latents, self.store.source.generator.decode(latents), strict=True):
            if own.isfinite().all():
                write_video(clip, frames, self.store.sampler.fps)
                yield self.score(sample, prompt, clip)
            else:
                self.store.count_failure(sample)

    def _finish(self, group: Sequence[Sample], prompt: str, steps: int, kept: list[Sample] | None) -> None:
        import torch

        store, predictions = self.store, {}
        if kept is None:
            glimpse = self.glimpse(group, prompt, [steps])
            names = [each.latents for each in chosen(glimpse.scored[steps])]
            places = [place for place, sample in enumerate(group) if sample.latents in names]
            write_json(store.folder / choice_name(group, steps), places)
            kept, predictions = [group[place] for place in places], glimpse.predictions
        for batch in in_runs([sample for sample in kept if not store.finished(sample)], store.source.generator.batch):
            known = zip(*(predictions.get(sample, ()) for sample in batch), strict=True)
            store.sample_batch(batch, store.folder, [torch.stack(rows) for rows in known])
