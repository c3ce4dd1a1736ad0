"""Sampled clips, kept by model, adapter, condition, sampler and seed. A finished one is never sampled again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from anialign.cache import folder_digest
from anialign.errors import UserError
from anialign.files import digest, file_digest, written_whole
from anialign.images import fitted, read_image, write_png
from anialign.models.generator.presets import Sampler, check_pipeline, local_folder
from anialign.models.hub import SUFFIXES, model_folder
from anialign.models.parallel import side_by_side
from anialign.progress import track
from anialign.video import write_video

if TYPE_CHECKING:
    from anialign.models.generator.cogvideox import CogVideoX

# Part of every name in the store. Raise it when a seed comes to mean another clip.
SAMPLER_VERSION = 1


@dataclass(frozen=True)
class Request:
    prompt: str
    image: Path
    seed: int


@dataclass(frozen=True)
class Sample:
    """Names of files in the store."""

    condition: str
    image: str
    """The start image as the model saw it."""
    latents: str
    clip: str


class BaseModel:
    """A generator whose weights load only when something has to be computed."""

    def __init__(self, model: str) -> None:
        self.folder = local_folder(model) or model_folder(model)
        check_pipeline(self.folder)
        self.digest = folder_digest(self.folder, SUFFIXES)

    @cached_property
    def generator(self) -> "CogVideoX":
        from anialign.models.generator.cogvideox import CogVideoX

        return CogVideoX(self.folder)


class SampleStore:
    def __init__(self, folder: Path, sampler: Sampler) -> None:
        self.folder, self.sampler, self.base = folder, sampler, BaseModel(sampler.model)

    def fetch(self, requests: Sequence[Request], label: str, adapter: Path | None = None) -> list[Sample]:
        """Each request's files, sampling those that the store lacks."""
        tuned = folder_digest(adapter, [".safetensors"]) if adapter else None
        images = {path: file_digest(path) for path in {request.image for request in requests}}
        samples = [self._name(request, images[request.image], tuned) for request in requests]
        wanted = dict(zip(samples, requests, strict=True))
        unencoded = {sample.condition: sample for sample in wanted if not self._has(sample.condition, sample.image)}
        for sample in track(unencoded.values(), f"{label}, encoding prompts"):
            self._encode(wanted[sample], sample)
        missing = [sample for sample in wanted if not self._has(sample.latents, sample.clip)]
        if missing:
            self._sample_all({sample: wanted[sample] for sample in missing}, label, adapter)
        return samples

    def _name(self, request: Request, image: str, adapter: str | None) -> Sample:
        condition = digest(SAMPLER_VERSION, self.base.digest, request.prompt, image)
        sampler = self.sampler.steps, self.sampler.guidance, self.sampler.dynamic_guidance, self.sampler.fps
        clip = digest(condition, adapter, sampler, request.seed)
        return Sample(
            f"conditions/{condition}.safetensors",
            f"conditions/{condition}.png",
            f"clips/{clip}.safetensors",
            f"clips/{clip}.mp4",
        )

    def _has(self, *names: str) -> bool:
        return all((self.folder / name).is_file() for name in names)

    def _encode(self, request: Request, sample: Sample) -> None:
        from safetensors.torch import save_file

        generator = self.base.generator
        image = fitted(read_image(request.image), generator.width, generator.height)
        with written_whole(self.folder / sample.image) as partial:
            write_png(partial, image)
        with written_whole(self.folder / sample.condition) as partial:
            save_file(generator.encode(request.prompt, image), partial)

    def _sample_all(self, missing: dict[Sample, Request], label: str, adapter: Path | None) -> None:
        from anialign.models.generator.adapter import use_adapter

        self.base.generator.release_text_encoder()
        use_adapter(self.base.generator, adapter)
        jobs, size = list(missing.items()), self.sampler.batch
        batches = [dict(jobs[first : first + size]) for first in range(0, len(jobs), size)]
        # A model that takes one clip at a time fills its device, and a GPU needs no threads to keep it busy.
        if size > 1 and self.base.generator.device.type == "cpu":
            side_by_side(self._sample, batches, f"{label}, sampling batches")
        else:
            for batch in track(batches, f"{label}, sampling batches"):
                self._sample(batch)

    def _sample(self, batch: dict[Sample, Request]) -> None:
        from safetensors.torch import load_file, save_file

        from anialign.models.generator.cogvideox import stacked

        generator = self.base.generator
        condition = stacked([load_file(self.folder / sample.condition) for sample in batch])
        latents = generator.sample(condition, [request.seed for request in batch.values()], self.sampler)
        for (sample, request), own, frames in zip(batch.items(), latents, generator.decode(latents), strict=True):
            if not own.isfinite().all():
                raise UserError(
                    f"{request.image}, seed {request.seed}: {self.sampler.model} sampled NaN. Check its weights, or "
                    "lower generator.guidance."
                )
            with written_whole(self.folder / sample.latents) as partial:
                save_file({"latents": own.contiguous()}, partial)
            write_video(self.folder / sample.clip, frames, self.sampler.fps)
