"""Sampled clips, kept by model, LoRAs, condition, sampler and seed. A finished one is never sampled again."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from anialign.errors import UserError
from anialign.files import digest, file_digest, write_text, written_whole
from anialign.images import fitted, read_image, write_png
from anialign.models.generator.description import lora_digests
from anialign.models.generator.presets import Sampler
from anialign.models.generator.source import Source
from anialign.models.parallel import Item, Result, in_batches, side_by_side
from anialign.progress import say, track
from anialign.settings import Lora
from anialign.video import write_video

if TYPE_CHECKING:
    from torch import Tensor

    from anialign.models.generator.family import Condition, Predictions

# Part of every name in the store. Raise it when a seed comes to mean another clip.
SAMPLER_VERSION = 1
MOST_FAILURES_AT_FIRST = 3
FILE_KINDS = ("condition", "image", "negative", "latents", "clip")


@dataclass(frozen=True)
class Request:
    prompt: str
    image: Path
    seed: int


@dataclass(frozen=True)
class Sample:
    """A seed, and names of files in the store."""

    seed: int
    condition: str
    image: str
    """The start image as the model saw it."""
    negative: str
    latents: str
    clip: str


class SampleStore:
    def __init__(self, folder: Path, source: Source, sampler: Sampler | None = None) -> None:
        self.folder, self.source, self.sampler = folder, source, sampler or source.sampler
        self._sound = self._failed = 0

    def fetch(self, requests: Sequence[Request], label: str, adapter: tuple[Lora, ...] = ()) -> list[Sample]:
        """Each request's files, sampling those that the store lacks."""
        samples = self.encode(requests, label, adapter)
        if missing := [sample for sample in dict.fromkeys(samples) if not self.finished(sample)]:
            self.wear(adapter)
            self.sample(missing, label, self.folder)
        return samples

    def wear(self, adapter: tuple[Lora, ...] = ()) -> None:
        from anialign.models.generator.loras import wear

        wear(self.source.generator, self.sampler.loras + adapter)

    def names(self, requests: Sequence[Request], adapter: tuple[Lora, ...] = ()) -> list[Sample]:
        sampler, model, way = self.sampler, self.model, self.way(adapter)
        images = {path: file_digest(path) for path in {request.image for request in requests}}
        negative = f"conditions/{digest(model, sampler.negative_prompt)}.safetensors"
        shape = sampler.width, sampler.height, sampler.frames, sampler.fit

        def name(request: Request) -> Sample:
            condition = f"conditions/{digest(model, request.prompt, images[request.image], shape)}"
            clip = f"clips/{digest(condition, way, request.seed)}"
            files = f"{condition}.safetensors", f"{condition}.png", negative, f"{clip}.safetensors", f"{clip}.mp4"
            return Sample(request.seed, *files)

        return [name(request) for request in requests]

    @property
    def model(self) -> str:
        return digest(SAMPLER_VERSION, self.source.digest)

    def way(self, adapter: tuple[Lora, ...] = ()) -> str:
        """Names how a clip is sampled."""
        loras = lora_digests(self.sampler.loras + adapter)
        return digest(asdict(replace(self.sampler, loras=())), loras, self.source.settings.fp8)

    def has(self, *names: str) -> bool:
        """A machine that loses power may leave a file that was whole empty."""
        return all((path := self.folder / name).is_file() and path.stat().st_size for name in names)

    def finished(self, sample: Sample) -> bool:
        return self.has(sample.latents, sample.clip)

    def failed(self, sample: Sample) -> bool:
        return (self.folder / f"{sample.clip}.nan").exists()

    def encode(self, requests: Sequence[Request], label: str, adapter: tuple[Lora, ...] = ()) -> list[Sample]:
        """Stores the conditions that it lacks, and unloads the encoders."""
        samples = self.names(requests, adapter)
        wanted = {(sample.condition, sample.image): request for sample, request in zip(samples, requests, strict=True)}
        missing = [names for names in wanted if not self.has(*names)]
        if not missing and all(self.has(sample.negative) for sample in samples[:1]):
            return samples
        generator = self.source.generator
        _write_tensors(self.folder / samples[0].negative, {"text": generator.encode_text(self.sampler.negative_prompt)})
        for condition, picture in track(missing, f"{label}, encoding prompts"):
            request = wanted[condition, picture]
            image = self.fit(read_image(request.image))
            with written_whole(self.folder / picture) as partial:
                write_png(partial, image)
            _write_tensors(self.folder / condition, generator.encode(request.prompt, image))
        generator.encoders.clear()
        return samples

    def fit(self, image: np.ndarray) -> np.ndarray:
        size = self.sampler.width, self.sampler.height
        if self.sampler.fit == "bucket":
            size = self.source.preset.limits.bucket((image.shape[1], image.shape[0]), size)
        return fitted(image, *size, pad=self.sampler.fit == "pad")

    def sample(self, samples: Sequence[Sample], label: str, out: Path) -> None:
        """With whichever LoRAs the generator has on. The clips go to `out`."""

        def size(sample: Sample) -> tuple[int, int]:
            with Image.open(self.folder / sample.image) as image:
                return image.size

        batches = in_batches(samples, size, self.source.generator.batch)
        self.each(lambda batch: self.sample_batch(batch, out), batches, f"{label}, sampling batches")

    def each(self, work: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        """For work that calls the generator."""
        generator = self.source.generator
        # Loaded here, or each thread would load its own.
        _ = generator.experts, generator.vae
        # A GPU needs no threads to keep it busy, and a large model fills its device.
        if generator.batch > 1 and generator.device.type == "cpu" and generator.thread_safe:
            return side_by_side(work, items, label)
        return [work(item) for item in track(items, label)]

    def inputs(self, batch: Sequence[Sample]) -> tuple["Condition", "Tensor", list[int], Sampler]:
        """The arguments of `Generator.sample`."""
        from safetensors.torch import load_file

        from anialign.models.generator.family import stacked

        condition = stacked([load_file(self.folder / sample.condition) for sample in batch])
        negative = load_file(self.folder / batch[0].negative)["text"]
        return condition, negative, [sample.seed for sample in batch], self.sampler

    def sample_batch(self, batch: Sequence[Sample], out: Path, known: "Predictions" = ()) -> None:
        generator = self.source.generator
        latents = generator.sample(*self.inputs(batch), known)
        for sample, own, frames in zip(batch, latents, generator.decode(latents), strict=True):
            if not own.isfinite().all():
                # A black clip takes its place. It counts against a model in evaluation, and is never trained on.
                self.count_failure(sample)
                write_text(out / f"{sample.clip}.nan", "")
                own, frames = own.new_zeros(own.shape), np.zeros_like(frames)
            else:
                self._sound += 1
            _write_tensors(out / sample.latents, {"latents": own})
            write_video(out / sample.clip, frames, self.sampler.fps)

    def count_failure(self, sample: Sample) -> None:
        place = f"{self.folder / sample.image}, seed {sample.seed}: {self.source.settings.model} sampled NaN"
        self._failed += 1
        if self._failed > max(self._sound, MOST_FAILURES_AT_FIRST):
            raise UserError(f"{place}, as it mostly does. Check its weights and LoRAs, or lower the guidance.")
        say(f"{place}.")


def _write_tensors(path: Path, tensors: dict[str, Any]) -> None:
    from safetensors.torch import save_file

    with written_whole(path) as partial:
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, partial)
