"""Scores a group by the clean clips that its first steps predict, so that only its best and worst are finished."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anialign.config.settings import Lora
from anialign.io.files import digest, read_json, write_json
from anialign.io.progress import say
from anialign.io.video import write_video
from anialign.models.evaluation.metrics.acting import acting_of
from anialign.models.parallel import batched
from anialign.models.rewards.composite import CompositeReward, total
from anialign.models.sampling.mining import Scored, mine_pair
from anialign.models.sampling.store import Request, SampleStore, StoredSample

if TYPE_CHECKING:
    from torch import Tensor

# Not the settings of `mine`, which would then decide what is sampled. Mining judges the finished pair again.
MIN_GAP, MOTION_FLOOR = 0.01, 0.9


@dataclass(frozen=True)
class Preview:
    scored: dict[int, list[Scored]]
    """The group's sound clips, by the number of steps that they had had."""
    predictions: dict[StoredSample, Sequence[Tensor]]
    pass_seconds: float
    scoring_seconds: float
    """The seconds that decoding and scoring one clip's preview take."""


def chosen(group: Sequence[Scored]) -> tuple[Scored, ...]:
    """Return the winner and the loser, or nothing."""
    pair = mine_pair(group, MIN_GAP, MOTION_FLOOR) if group else ""
    return () if isinstance(pair, str) else pair


def choice_name(group: Sequence[StoredSample], steps: int) -> str:
    """Return the store's file for a choice."""
    return f"choices/{digest([sample.clip for sample in group], steps)}.json"


class Previews:
    def __init__(self, store: SampleStore, reward: CompositeReward, renews: bool = False) -> None:
        """Unless it `renews` them, choices stand whatever the reward becomes, so that new ratings cost no sampling."""
        self.store, self.reward, self.renews = store, reward, renews

    def fetch(
        self, requests: Sequence[Request], count: int, steps: int, adapter: tuple[Lora, ...]
    ) -> list[list[StoredSample]]:
        """Return the two that are finished of each group of `count`, or none; or all, where all were before."""
        store = self.store
        groups = batched(store.encode(requests, "candidates", adapter), count)
        prompts = {
            tuple(group): request.condition.prompt for group, request in zip(groups, requests[::count], strict=True)
        }
        waiting = [
            group
            for group in prompts
            if (kept := self._kept(group, steps)) is None or not all(map(store.finished, kept))
        ]
        if outdated := sum(self._is_outdated(group, steps) for group in prompts):
            passes = outdated * count * store.sampler.passes_in(steps)
            say(
                f"{outdated} groups are previewed again, since an earlier reward chose their clips."
                if self.renews
                else f"{outdated} groups keep the clips that an earlier reward chose from their previews, and this "
                f"one only ranks those. To choose again, in {passes:,} passes and those that finish the new choices: "
                "--set generate.renew_choices=true"
            )
        if waiting:
            store.set_loras(adapter)
            store.map(lambda group: self._finish(group, prompts[group], steps), waiting, "candidates, groups")
        return [self._kept(group, steps) or [] for group in groups]

    def preview(self, group: Sequence[StoredSample], prompt: str, steps: Sequence[int]) -> Preview:
        """Sample the group's first steps, and score its estimated clips after each number of steps in `steps`."""
        store, model = self.store, self.store.generator.model
        scored: dict[int, list[Scored]] = {step: [] for step in steps}
        predictions: dict[StoredSample, Sequence[Tensor]] = {}
        start, scoring = time.perf_counter(), 0.0
        for batch in batched(group, model.batch):
            with store.generator.blamed(f"on {store.place(batch[0])}"):
                taken = islice(model.sampling(*store.inputs(batch)), max(steps))
                # Off the device, which also waits for it to finish.
                cleans, made = zip(*((clean.cpu(), prediction) for clean, prediction in taken), strict=True)
            predictions |= {sample: [prediction[row] for prediction in made] for row, sample in enumerate(batch)}
            sampled = time.perf_counter()
            for step in steps:
                scored[step] += self._score_latents(batch, prompt, cleans[step - 1])
            scoring += time.perf_counter() - sampled
        passes = len(group) * store.sampler.passes_in(max(steps))
        sampling = time.perf_counter() - start - scoring
        return Preview(scored, predictions, sampling / passes, scoring / (len(group) * len(steps)))

    def score(self, samples: Sequence[StoredSample], prompt: str, clips: Path | None = None) -> list[Scored]:
        takes = [sample.take(prompt, self.store.folder, clips) for sample in samples]
        return [
            Scored(sample.latents, total(judgement.scores), acting_of(take.clip, take.image))
            for sample, take, judgement in zip(samples, takes, self.reward(takes), strict=True)
        ]

    def _kept(self, group: Sequence[StoredSample], steps: int) -> list[StoredSample] | None:
        """Return the clips that go on, or None if the group has yet to be previewed."""
        if choice := self._choice(group, steps):
            renewed = self.renews and self._is_outdated(group, steps)
            return None if renewed else [group[place] for place in choice["kept"]]
        return list(group) if all(map(self.store.finished, group)) else None

    def _is_outdated(self, group: Sequence[StoredSample], steps: int) -> bool:
        choice = self._choice(group, steps)
        return choice is not None and choice["reward"] != self._reward_name

    @cached_property
    def _reward_name(self) -> str:
        return digest(self.reward.fingerprint)

    def _choice(self, group: Sequence[StoredSample], steps: int) -> dict[str, Any] | None:
        if not self.store.has(name := choice_name(group, steps)):
            return None
        stored = read_json(self.store.folder / name)
        # The first release stored the places alone.
        return {"kept": stored, "reward": None} if isinstance(stored, list) else stored

    def _score_latents(self, batch: Sequence[StoredSample], prompt: str, all_latents: Tensor) -> list[Scored]:
        decoded, sound = self.store.generator.model.decode(all_latents), []
        with tempfile.TemporaryDirectory(prefix="preview-") as folder:
            for sample, latents, frames in zip(batch, all_latents, decoded, strict=True):
                if latents.isfinite().all():
                    write_video(Path(folder, sample.clip), frames, self.store.sampler.fps)
                    sound.append(sample)
                else:
                    self.store.count_failure(sample)
            return self.score(sound, prompt, Path(folder))

    def _finish(self, group: Sequence[StoredSample], prompt: str, steps: int) -> None:
        import torch

        store, kept, predictions = self.store, self._kept(group, steps), {}
        if kept is None:
            preview = self.preview(group, prompt, [steps])
            names = [candidate.latents for candidate in chosen(preview.scored[steps])]
            places = [place for place, sample in enumerate(group) if sample.latents in names]
            write_json(store.folder / choice_name(group, steps), {"kept": places, "reward": self._reward_name})
            kept, predictions = [group[place] for place in places], preview.predictions
        for batch in batched([sample for sample in kept if not store.finished(sample)], store.generator.model.batch):
            known = zip(*(predictions.get(sample, ()) for sample in batch), strict=True)
            store.sample_batch(batch, store.folder, [torch.stack(rows) for rows in known])
