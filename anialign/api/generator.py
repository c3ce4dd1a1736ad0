"""Sampling from Python: `Generator("cel-tiny").sample(conditions)`."""

import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from anialign.api.reward import Reward
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import atomic_write
from anialign.io.images import read_image
from anialign.io.video import read_frames
from anialign.models.devices import Device, require_gpu
from anialign.models.generators.spec import GeneratorSpec, LazyGenerator
from anialign.models.rewards.base import Sample
from anialign.models.sampling.best_of import Chosen, Order, best_clips
from anialign.models.sampling.store import Condition, SampleStore
from anialign.reports.destinations import check_writable

File = str | PathLike[str]
OTHER_SETTINGS = {"compute": ("offload", "compile", "cpu"), "evaluate": ("render",)}
SEEDS = range(-(2**63), 2**64)


class Generator:
    """A video model, with or without a trained adapter. Its weights load when it first samples."""

    def __init__(
        self, model: File = "cel-tiny", *, device: Device = None, store: File | None = None, **settings: Any
    ) -> None:
        """`settings` are those under `generator` in params.yaml, and `offload`, `compile`, `cpu` and `render`.

        Clips and checkpoints are kept in the folder `store`, so that none is made twice. Without one, none is kept.
        """
        others = {
            section: {name: settings.pop(name) for name in names if name in settings}
            for section, names in OTHER_SETTINGS.items()
        }
        checked = Settings().changed({"generator": {"model": str(model), **settings}, **others}, "Generator")
        self.base, self.store = LazyGenerator(checked.generator, checked.compute, device), store
        self.sampler = self.base.rendering(checked.evaluate.render)
        self.adapter: Path | None = None

    @classmethod
    def from_adapter(cls, adapter: File, *, device: Device = None, store: File | None = None, **settings: Any) -> Self:
        """Return the generator that an adapter folder was trained on, with that adapter and any changed settings."""
        trained_with = GeneratorSpec.behind(Path(adapter)).settings.model_dump()
        return cls(device=device, store=store, **trained_with | settings).with_adapter(adapter)

    def with_adapter(self, adapter: File | None) -> Self:
        """Return this generator with another adapter, or with none. The two share their weights."""
        other = copy(self)
        other.adapter = Path(adapter) if adapter else None
        if other.adapter:
            self.base.adapter(other.adapter)
        return other

    def sample(
        self,
        conditions: Condition | Iterable[Condition],
        seeds: int | Iterable[int] = 0,
        *,
        strength: float | Iterable[float] = 1,
        best_of: int | Iterable[int] = 1,
        reward: Reward | None = None,
    ) -> list[Sample]:
        """Return a clip in memory for each condition. One seed, strength or count serves all, or each has its own.

        `strength` scales the adapter. `best_of` tries so many seeds from the given one on, and keeps the clip with the
        highest `reward`.
        """

        def loaded(chosen: Chosen) -> Sample:
            take = chosen.take
            first, last = (read_image(image) if image else None for image in (take.image, take.last_image))
            name = f"{take.prompt[:60]!r}, seed {chosen.seed}"
            return Sample(read_frames(take.clip), self.sampler.fps, take.prompt, first, last, name)

        with self._chosen(_orders(conditions, seeds, strength, best_of), reward) as clips:
            return list(map(loaded, clips))

    def save(
        self,
        conditions: Condition | Iterable[Condition],
        files: File | Iterable[File],
        seeds: int | Iterable[int] = 0,
        *,
        strength: float | Iterable[float] = 1,
        best_of: int | Iterable[int] = 1,
        reward: Reward | None = None,
    ) -> pd.DataFrame:
        """Write the clips of `sample` to their files, as MP4. Return each one's `clip`, `seed` and any `reward`."""
        orders = _orders(conditions, seeds, strength, best_of)
        paths = list(map(Path, [files] if isinstance(files, str | PathLike) else files))
        if len(paths) != len(orders):
            raise UserError(f"There are {len(orders)} conditions but {len(paths)} files. Give a file for each.")
        _check_clip_files(paths)
        with self._chosen(orders, reward) as clips:
            for chosen, path in zip(clips, paths, strict=True):
                if not chosen.failed:
                    with atomic_write(path) as partial:
                        shutil.copyfile(chosen.take.clip, partial)
        if failed := [str(path) for chosen, path in zip(clips, paths, strict=True) if chosen.failed]:
            raise UserError(f"{', '.join(failed)}: not written, since the model sampled NaN. Try another seed.")
        rows = [(str(path), chosen.seed, chosen.reward) for chosen, path in zip(clips, paths, strict=True)]
        return pd.DataFrame(rows, columns=["clip", "seed", "reward"]).astype({"reward": float})

    @contextmanager
    def opened_store(self, conditions: Iterable[Condition]) -> Iterator[SampleStore]:
        """Yield the store, unless the model cannot take the conditions or cannot run here."""
        with nullcontext(self.store) if self.store else tempfile.TemporaryDirectory(prefix="anialign-") as folder:
            for condition in conditions:
                self.base.check_frames(condition.prompt, condition.image, condition.last_image)
            if self.base.device is None and not (self.base.preset.small or self.base.compute.cpu):
                require_gpu(self.base.settings.model, 'Only device="cpu", or the setting compute.cpu=true,')
            yield SampleStore(Path(folder), self.base)

    @contextmanager
    def _chosen(self, orders: Sequence[Order], reward: Reward | None) -> Iterator[list[Chosen]]:
        if not self.adapter and (scaled := [order.strength for order in orders if order.strength not in (0, 1)]):
            raise UserError(f"A strength of {scaled[0]:g} would scale an adapter, and there is none.")
        if any(order.best_of > 1 for order in orders) and not isinstance(reward, Reward):
            raise UserError("best_of needs a reward to choose by, such as reward=Reward.load().")
        with self.opened_store(order.condition for order in orders) as store:
            adapter = self.base.adapter(self.adapter) if self.adapter else ()
            yield best_clips(store.with_sampler(self.sampler), orders, adapter, reward.model if reward else None)


def as_conditions(given: Condition | Iterable[Condition]) -> list[Condition]:
    conditions = [given] if isinstance(given, Condition | str) else list(given)
    for condition in conditions:
        if not isinstance(condition, Condition):
            raise UserError(f"{repr(condition)[:60]} is no condition. Make one with anialign.Condition(prompt, image).")
    return conditions


def _orders(given: Condition | Iterable[Condition], seeds: Any, strengths: Any, counts: Any) -> list[Order]:
    conditions = as_conditions(given)

    def for_each(values: Any, is_sound: Callable[[Any], bool], wanted: str) -> list[Any]:
        listed = list(values) if isinstance(values, Iterable) else [values] * len(conditions)
        if len(listed) != len(conditions) or not all(map(is_sound, listed)):
            raise UserError(f"Give one {wanted}, or one for each of the {len(conditions)} conditions.")
        return listed

    seeds = for_each(seeds, lambda seed: isinstance(seed, Integral), "whole number as the seed")
    strengths = for_each(strengths, lambda one: isinstance(one, Real) and math.isfinite(one), "number as the strength")
    counts = for_each(counts, lambda one: isinstance(one, Integral) and int(one) > 0, "count from 1 up as best_of")
    orders = list(map(Order, conditions, map(int, seeds), map(float, strengths), map(int, counts), strict=True))
    if outside := [request.seed for order in orders for request in order.requests if request.seed not in SEEDS]:
        raise UserError(f"The seed {outside[0]} does not fit in 64 bits. Give a smaller one.")
    return orders


def _check_clip_files(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.suffix.lower() not in (".mp4", ".m4v", ".mov") or path.is_dir():
            raise UserError(f"{path}: a clip is written as MP4. Name a file that ends in .mp4.")
        check_writable(path)
    for path, count in Counter(path.resolve() for path in paths).items():
        if count > 1:
            raise UserError(f"{path}: {count} clips would be written to this file. Give each its own.")
