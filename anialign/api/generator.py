"""Sampling from Python: `Generator("cel-tiny").sample(conditions)`."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import atomic_write
from anialign.io.images import read_image
from anialign.io.video import read_frames
from anialign.models.devices import Device, require_gpu
from anialign.models.generators.spec import LazyGenerator
from anialign.models.rewards.base import Sample, Take
from anialign.models.sampling.store import Condition, Request, SampleStore

File = str | PathLike[str]


class Generator:
    """A video model, with or without a trained adapter. Its weights load when it first samples."""

    def __init__(
        self, model: File = "cel-tiny", *, device: Device = None, store: File | None = None, **settings: Any
    ) -> None:
        """`settings` are those under `generator` in params.yaml, and `offload` and `compile`.

        Clips and checkpoints are kept in the folder `store`, so that none is made twice. Without one, none is kept.
        """
        compute = {name: settings.pop(name) for name in ("offload", "compile") if name in settings}
        checked = Settings().changed({"generator": {"model": str(model), **settings}, "compute": compute}, "Generator")
        self.base, self.store = LazyGenerator(checked.generator, checked.compute, device), store
        self.adapter: Path | None = None

    @classmethod
    def from_adapter(cls, adapter: File, *, device: Device = None, store: File | None = None) -> Self:
        """Return the generator that an adapter folder was trained on, with that adapter."""
        generator = cls.__new__(cls)
        generator.base, generator.store = LazyGenerator.behind(Path(adapter), device=device), store
        return generator.with_adapter(adapter)

    def with_adapter(self, adapter: File | None) -> Self:
        """Return this generator with another adapter, or with none. The two share their weights."""
        other = copy(self)
        other.adapter = Path(adapter) if adapter else None
        if other.adapter:
            self.base.adapter(other.adapter)
        return other

    def sample(self, conditions: Condition | Iterable[Condition], seeds: int | Iterable[int] = 0) -> list[Sample]:
        """Return a clip in memory for each condition. One seed serves them all, or each has its own."""

        def loaded(take: Take, request: Request) -> Sample:
            first, last = (read_image(image) if image else None for image in (take.image, take.last_image))
            name = f"{take.prompt[:60]!r}, seed {request.seed}"
            return Sample(read_frames(take.clip), self.base.sampler.fps, take.prompt, first, last, name)

        requests = _requests(conditions, seeds)
        with self._sampled(requests) as takes:
            return list(map(loaded, takes, requests, strict=True))

    def save(
        self, conditions: Condition | Iterable[Condition], files: File | Iterable[File], seeds: int | Iterable[int] = 0
    ) -> None:
        """Write each condition's clip to its file, as MP4."""
        requests, paths = _requests(conditions, seeds), [files] if isinstance(files, str | PathLike) else list(files)
        if len(paths) != len(requests):
            raise UserError(f"There are {len(requests)} conditions but {len(paths)} files. Give a file for each.")
        for path in paths:
            if Path(path).suffix.lower() not in (".mp4", ".m4v", ".mov") or Path(path).is_dir():
                raise UserError(f"{path}: a clip is written as MP4. Name a file that ends in .mp4.")
        with self._sampled(requests) as takes:
            for take, path in zip(takes, paths, strict=True):
                with atomic_write(Path(path)) as partial:
                    shutil.copyfile(take.clip, partial)

    @contextmanager
    def opened_store(self, conditions: Iterable[Condition]) -> Iterator[SampleStore]:
        """Yield the store, unless the model cannot take the conditions or cannot run here."""
        with nullcontext(self.store) if self.store else tempfile.TemporaryDirectory(prefix="anialign-") as folder:
            store = SampleStore(Path(folder), self.base)
            for condition in conditions:
                store.checked(condition)
            if self.base.device is None and not self.base.preset.small:
                require_gpu(self.base.settings.model, 'Only device="cpu"')
            yield store

    @contextmanager
    def _sampled(self, requests: Sequence[Request]) -> Iterator[list[Take]]:
        with self.opened_store(request.condition for request in requests) as store:
            samples = store.fetch(requests, "clips", self.base.adapter(self.adapter) if self.adapter else ())
            yield [
                sample.take(request.condition.prompt, store.folder)
                for sample, request in zip(samples, requests, strict=True)
            ]


def as_conditions(given: Condition | Iterable[Condition]) -> list[Condition]:
    conditions = [given] if isinstance(given, Condition | str) else list(given)
    for condition in conditions:
        if not isinstance(condition, Condition):
            raise UserError(f"{repr(condition)[:60]} is no condition. Make one with anialign.Condition(prompt, image).")
    return conditions


def _requests(given: Condition | Iterable[Condition], seeds: int | Iterable[int]) -> list[Request]:
    conditions = as_conditions(given)
    numbers = list(seeds) if isinstance(seeds, Iterable) else [seeds] * len(conditions)
    if len(numbers) != len(conditions) or not all(isinstance(seed, Integral) for seed in numbers):
        raise UserError(f"Give one whole number as the seed, or one for each of the {len(conditions)} conditions.")
    return [Request(condition, int(seed)) for condition, seed in zip(conditions, numbers, strict=True)]
