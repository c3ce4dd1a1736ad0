"""Sampled clips, kept by model, LoRAs, condition, sampler and seed. A finished one is never sampled again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image

from anialign.config.settings import Lora
from anialign.errors import UserError
from anialign.io.files import atomic_write, derived_seed, digest, write_text
from anialign.io.images import fitted, read_image, write_png
from anialign.io.progress import say
from anialign.io.video import clip_digest, write_video
from anialign.models.generators.base import Sampler
from anialign.models.generators.spec import LazyGenerator, lora_digests
from anialign.models.parallel import in_batches
from anialign.models.rewards.base import Take
from anialign.models.work_queue import ALONE, WorkQueue

if TYPE_CHECKING:
    from torch import Tensor

    from anialign.models.generators.model import Conditioning, Predictions

MOST_FAILURES_AT_FIRST = 3
# These are in every clip's name. A later field joins it only where it is not at its default.
FIRST_SAMPLER_FIELDS = {
    *("width", "height", "frames", "fps", "steps", "guidance", "scheduler", "dynamic_guidance", "shift"),
    *("negative_prompt", "loras", "fit", "guided_share"),
}


@dataclass(frozen=True)
class Condition:
    """What a clip is made from: a prompt, with any of a first and a last frame."""

    prompt: str
    image: Path | None = None
    last_image: Path | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.prompt, str):
            raise UserError(f"A condition's prompt is text, and not {repr(self.prompt)[:60]}.")
        for name in ("image", "last_image"):
            if not isinstance(image := getattr(self, name), str | PathLike | None):
                raise UserError(
                    f"{self.prompt[:60]!r}: its {name} must be a file's path, and not a {type(image).__name__}."
                )
            object.__setattr__(self, name, Path(image) if image else None)

    @property
    def contents(self) -> list[str]:
        """The hashes of the pictures' contents."""
        first, last = (clip_digest(image) if image else "" for image in (self.image, self.last_image))
        return [first, last] if last else [first]


@dataclass(frozen=True)
class Request:
    condition: Condition
    seed: int


def requests_for(conditions: Sequence[Condition], seed: int, count: int) -> list[Request]:
    """Ask for `count` clips of each condition. Their seeds do not depend on which other conditions there are."""
    named = ((condition, condition.contents) for condition in conditions)
    return [
        Request(condition, derived_seed(seed, condition.prompt, *contents, number))
        for condition, contents in named
        for number in range(count)
    ]


@dataclass(frozen=True)
class StoredSample:
    """A seed, and the names of its files in the store. A picture that the condition lacks has an empty name."""

    seed: int
    condition: str
    image: str
    """The start image as the model saw it."""
    negative: str
    latents: str
    clip: str
    last_image: str = ""

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(**{field.name: entry[field.name] for field in fields(cls) if field.name in entry})

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value or name != "last_image"}

    @property
    def files(self) -> list[str]:
        return [name for name in (*self.condition_files, self.negative, self.latents, self.clip) if name]

    @property
    def condition_files(self) -> list[str]:
        return [name for name in (self.condition, self.image, self.last_image) if name]

    def take(self, prompt: str, folder: Path, clips: Path | None = None) -> Take:
        """Return it as a reward reads it. `clips` holds the clip, where the store's `folder` does not."""
        first, last = (folder / name if name else None for name in (self.image, self.last_image))
        return Take((clips or folder) / self.clip, prompt, first, last)


class SampleStore:
    def __init__(
        self, folder: Path, generator: LazyGenerator, sampler: Sampler | None = None, queue: WorkQueue = ALONE
    ) -> None:
        self.folder, self.generator, self.sampler, self.queue = folder, generator, sampler or generator.sampler, queue
        self._sound = self._failed = 0

    def with_sampler(self, sampler: Sampler) -> SampleStore:
        return SampleStore(self.folder, self.generator, sampler, self.queue)

    def fetch(self, requests: Sequence[Request], label: str, adapter: tuple[Lora, ...] = ()) -> list[StoredSample]:
        """Return each request's files, sampling those that the store lacks."""
        samples = self.encode(requests, label, adapter)
        if not all(map(self.finished, samples)):
            self.set_loras(adapter)
            self.sample(list(dict.fromkeys(samples)), label, self.folder, self.finished)
        return samples

    def set_loras(self, adapter: tuple[Lora, ...] = ()) -> None:
        from anialign.models.generators.lora.loading import set_loras

        set_loras(self.generator.model, self.sampler.loras + adapter)

    def names(self, requests: Sequence[Request], adapter: tuple[Lora, ...] = ()) -> list[StoredSample]:
        """Return the names that each request's files have in the store, whether or not they are there."""
        conditions = dict.fromkeys(request.condition for request in requests)
        # First, since naming the model may download it.
        for condition in conditions:
            self.generator.check_frames(condition.prompt, condition.image, condition.last_image)
        sampler, model, sampling = self.sampler, self.model_key, self.sampling_key(adapter)
        negative = f"conditions/{digest(model, sampler.negative_prompt)}.safetensors"
        shape = sampler.width, sampler.height, sampler.frames, sampler.fit
        stems = {
            condition: f"conditions/{digest(model, condition.prompt, *condition.contents, shape)}"
            for condition in conditions
        }

        def name(request: Request) -> StoredSample:
            stem = stems[request.condition]
            clip = f"clips/{digest(stem, sampling, request.seed)}"
            first = f"{stem}.png" if request.condition.image else ""
            last = f"{stem}-last.png" if request.condition.last_image else ""
            return StoredSample(
                request.seed, f"{stem}.safetensors", first, negative, f"{clip}.safetensors", f"{clip}.mp4", last
            )

        return [name(request) for request in requests]

    @property
    def model_key(self) -> str:
        """A hash of the weights, and of the code that samples with them."""
        return digest(self.generator.fingerprint or 1, self.generator.digest)

    def sampling_key(self, adapter: tuple[Lora, ...] = ()) -> str:
        """Return a hash of how a clip is sampled: the sampler, the LoRAs and the precision."""
        defaults = {field.name: field.default for field in fields(self.sampler)}
        sampler = {
            name: value
            for name, value in asdict(replace(self.sampler, loras=())).items()
            if name in FIRST_SAMPLER_FIELDS or value != defaults[name]
        }
        return digest(sampler, lora_digests(self.sampler.loras + adapter), self.generator.settings.fp8)

    def has(self, *names: str) -> bool:
        """Return whether all the files are there and none is empty, which a power cut can cause."""
        return all((path := self.folder / name).is_file() and path.stat().st_size for name in names)

    def finished(self, sample: StoredSample) -> bool:
        return self.has(sample.latents, sample.clip)

    def failed(self, sample: StoredSample, out: Path | None = None) -> bool:
        """Return whether the clip came out as NaN. `out` is where it was sampled to, if not into the store."""
        return ((out or self.folder) / f"{sample.clip}.nan").exists()

    def encode(self, requests: Sequence[Request], label: str, adapter: tuple[Lora, ...] = ()) -> list[StoredSample]:
        """Encode and store the conditions that are missing, unload the encoders, and return the requests' names."""
        samples = self.names(requests, adapter)
        wanted = {
            sample.condition: (sample, request.condition) for sample, request in zip(samples, requests, strict=True)
        }
        missing = [name for name, (sample, _) in wanted.items() if not self.has(*sample.condition_files)]
        if not missing and all(self.has(sample.negative) for sample in samples[:1]):
            return samples
        model = self.generator.model
        if not self.has(samples[0].negative):
            with self.generator.blamed("on the negative prompt"):
                negative = model.encode_text(self.sampler.negative_prompt).cpu()
            _write_tensors(self.folder / samples[0].negative, {"text": negative})
        self.queue.map(lambda name: self._encode(*wanted[name]), missing, f"{label}, encoding prompts", threads=False)
        model.encoders.clear()
        return samples

    def sample(
        self,
        samples: Sequence[StoredSample],
        label: str,
        out: Path,
        skipped: Callable[[StoredSample], bool] = lambda _: False,
    ) -> None:
        """Sample into `out`, with whichever LoRAs the generator has on."""

        def sample_rest(batch: list[StoredSample]) -> None:
            # Whole, since the size of a batch changes its clips' rounding, and an interruption must change no byte.
            if not all(map(skipped, batch)):
                self.sample_batch(batch, out, skipped=skipped)

        # Batched before any is skipped, so that processes which start at different times claim the same batches.
        batches = in_batches(samples, self._size, self.generator.model.batch)
        self.map(
            sample_rest, [batch for batch in batches if not all(map(skipped, batch))], f"{label}, sampling batches"
        )

    def map[Item, Result](self, work: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
        """Do work that calls the generator, in as many threads as suit it."""
        model = self.generator.model
        # Loaded here, or each thread would load its own.
        _ = model.experts, model.vae
        # A GPU needs no threads to keep it busy, and a large model fills its device.
        return self.queue.map(work, items, label, model.batch > 1 and model.device.type == "cpu" and model.thread_safe)

    def inputs(self, batch: Sequence[StoredSample]) -> tuple[Conditioning, Tensor, list[int], Sampler]:
        """Return the arguments of `GeneratorModel.sample`."""
        from safetensors.torch import load_file

        from anialign.models.generators.model import stacked

        condition = stacked([load_file(self.folder / sample.condition) for sample in batch])
        negative = load_file(self.folder / batch[0].negative)["text"]
        return condition, negative, [sample.seed for sample in batch], self.sampler

    def sample_batch(
        self,
        batch: Sequence[StoredSample],
        out: Path,
        known: Predictions = (),
        skipped: Callable[[StoredSample], bool] = lambda _: False,
    ) -> None:
        model = self.generator.model
        with self.generator.blamed(f"on {self.place(batch[0])}"):
            all_latents = model.sample(*self.inputs(batch), known)
            clips = list(zip(batch, all_latents, model.decode(all_latents), strict=True))
        for sample, latents, frames in clips:
            if skipped(sample):
                continue
            if not latents.isfinite().all():
                # A black clip takes its place. It counts against a model in evaluation, and is never trained on.
                self.count_failure(sample)
                write_text(out / f"{sample.clip}.nan", "")
                latents, frames = latents.new_zeros(latents.shape), np.zeros_like(frames)
            else:
                self._sound += 1
            _write_tensors(out / sample.latents, {"latents": latents})
            write_video(out / sample.clip, frames, self.sampler.fps)

    def count_failure(self, sample: StoredSample) -> None:
        place = f"{self.place(sample)}: {self.generator.settings.model} sampled NaN"
        self._failed += 1
        if self._failed > max(self._sound, MOST_FAILURES_AT_FIRST):
            raise UserError(f"{place}, as it mostly does. Check its weights and LoRAs, or lower the guidance.")
        say(f"{place}.")

    def place(self, sample: StoredSample) -> str:
        """Return what a message calls the sample."""
        return f"{self.folder / (sample.image or sample.condition)}, seed {sample.seed}"

    def _encode(self, sample: StoredSample, condition: Condition) -> None:
        if self.has(*sample.condition_files):
            return
        given = [read_image(image) if image else None for image in (condition.image, condition.last_image)]
        size = self.sampler.width, self.sampler.height
        if self.sampler.fit == "bucket" and (shapes := [image.shape for image in given if image is not None]):
            size = self.generator.preset.limits.bucket((shapes[0][1], shapes[0][0]), size)
        first, last = (
            None if image is None else fitted(image, *size, pad=self.sampler.fit == "pad") for image in given
        )
        for name, image in ((sample.image, first), (sample.last_image, last)):
            if image is not None:
                with atomic_write(self.folder / name) as partial:
                    write_png(partial, image)
        with self.generator.blamed(f"on the prompt {condition.prompt[:60]!r}"):
            encoded = self.generator.model.encode(condition.prompt, first, last)
        _write_tensors(self.folder / sample.condition, encoded)

    def _size(self, sample: StoredSample) -> tuple[object, ...]:
        """Return what the clips of one batch have in common: their size, and which frames they are given."""
        if not (picture := sample.image or sample.last_image):
            return ()
        with Image.open(self.folder / picture) as image:
            return image.size, bool(sample.image), bool(sample.last_image)


def _write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    from safetensors.torch import save_file

    with atomic_write(path) as partial:
        save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, partial)
