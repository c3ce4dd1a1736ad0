"""What every family of generators does, and the few things that each does in its own way."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from anialign.config.settings import Compute
from anialign.models.generators.base import EXPERTS, Preset, Sampler
from anialign.models.generators.parts import Parts
from anialign.models.generators.placement import place

Conditioning = dict[str, Tensor]
"""A prompt, as `text`, and its given frames, encoded. Several are stacked along the first axis."""
Streams = list[torch.Generator]
Predictions = Sequence[Tensor]
"""A batch's guided prediction at each of its first steps."""
Advance = Callable[[Tensor, Tensor, Tensor], Tensor]
"""One step of a scheduler: from a prediction, its timestep and the latents, to the next latents."""


def stacked(conditions: Sequence[Conditioning]) -> Conditioning:
    return {name: torch.cat([condition[name] for condition in conditions]) for name in conditions[0]}


class GeneratorModel(ABC):
    """A generator's networks, each loaded on first use. A *position* runs from 0 (clean) to 1 (pure noise)."""

    blocks_name: ClassVar[str]
    vae_in_fp32: ClassVar[bool] = False

    def __init__(
        self, parts: Parts, preset: Preset, sampler: Sampler, compute: Compute, device: torch.device, fp8: bool = False
    ) -> None:
        self.parts, self.preset, self.sampler, self.compute, self.fp8 = parts, preset, sampler, compute, fp8
        self.device, self.dtype = device, torch.bfloat16 if device.type == "cuda" else torch.float32
        self.config = parts.config("transformer")
        self.sharded = compute.parallelism == "fsdp" and torch.distributed.is_initialized()
        # With sharded weights, every process has to make the same number of calls.
        self.batch = 1 if self.sharded else preset.batch
        self.encoders: dict[str, Any] = {}

    @abstractmethod
    def encode_text(self, text: str) -> Tensor:
        """Return a prompt's embedding, as a batch of one."""

    @abstractmethod
    def encode_frames(self, first: np.ndarray | None, last: np.ndarray | None) -> Conditioning:
        """Encode the given frames, which are uint8 RGB. The preset says which of them can be None."""

    @abstractmethod
    def begin(self, condition: Conditioning, streams: Streams) -> tuple[Tensor, Conditioning]:
        """Return pure noise and the condition to sample with. Draw as the stock pipeline does, so that seeds agree."""

    @abstractmethod
    def schedule(self, sampler: Sampler, streams: Streams) -> tuple[Tensor, Advance]:
        """Return the sampler's timesteps, and the function that takes one step."""

    @abstractmethod
    def timesteps_at(self, positions: Tensor) -> Tensor:
        """Return the transformer's timestep for each position."""

    @abstractmethod
    def add_noise(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """Return the noisy latents at the timesteps."""

    @abstractmethod
    def target(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """Return what a perfect model would predict from the result of `add_noise`."""

    @abstractmethod
    def denoised(self, noisy: Tensor, prediction: Tensor, timesteps: Tensor) -> Tensor:
        """Return the clean latents that a prediction stands for."""

    @abstractmethod
    def predict(self, noisy: Tensor, condition: Conditioning, timesteps: Tensor) -> Tensor:
        """Return the transformer's prediction. The timesteps all belong to one expert."""

    @abstractmethod
    def to_pixels(self, latents: Tensor) -> Tensor:
        """Decode latents to [clip, 3, frame, height, width], from -1 to 1."""

    def finish(self, latents: Tensor, condition: Conditioning) -> Tensor:
        """Return the latents with any given frames put in their places."""
        return latents

    def generated(self, latents: Tensor, condition: Conditioning) -> Tensor:
        """Return the part of the latents that the model makes, and so is trained on."""
        return latents

    @property
    def thread_safe(self) -> bool:
        """Whether two threads may call the model at once. False when a call moves or casts its weights."""
        return not (self.fp8 or self.compute.offload or self.preset.experts > 1)

    @property
    def spans(self) -> list[tuple[float, float]]:
        """The range of positions that each expert serves."""
        return [(0, 1)]

    @torch.no_grad()
    def encode(self, prompt: str, first: np.ndarray | None, last: np.ndarray | None = None) -> Conditioning:
        """Encode a condition, whose frames already have a size that the model takes."""
        # Users' pipelines encode an image whole, and the model must be tuned on what they will give it.
        self.vae.use_tiling = False
        condition = {"text": self.encode_text(self.sampler.full_prompt(prompt)), **self.encode_frames(first, last)}
        return {name: tensor.cpu().contiguous() for name, tensor in condition.items()}

    def as_clip(self, image: np.ndarray) -> Tensor:
        """Return the image as the VAE takes it: a clip of one frame, from -1 to 1."""
        return (torch.from_numpy(image).permute(2, 0, 1)[None, :, None] / 255 * 2 - 1).to(self.device, self.vae.dtype)

    def sample(
        self, condition: Conditioning, negative: Tensor, seeds: Sequence[int], sampler: Sampler, known: Predictions = ()
    ) -> Tensor:
        """Return the finished latents of one clip for each seed."""
        [(latents, _)] = deque(self.sampling(condition, negative, seeds, sampler, known), 1)
        return latents.cpu()

    @torch.no_grad()
    def sampling(
        self, condition: Conditioning, negative: Tensor, seeds: Sequence[int], sampler: Sampler, known: Predictions = ()
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield, after each step, the estimate of the clean latents and the prediction. The last estimate is final.

        A scheduler's state cannot be cut down to some of a batch. So clips go on from a preview by running the
        scheduler again on their `known` predictions, which costs no pass.
        """
        streams = [torch.Generator().manual_seed(seed) for seed in seeds]
        latents, condition = self.begin(self._on_device(condition), streams)
        # Contiguous, or a linear layer rounds its product before it adds its bias, which shows in bf16.
        unwanted = condition | {"text": negative.to(condition["text"]).expand_as(condition["text"]).contiguous()}
        timesteps, advance = self.schedule(sampler, streams)
        for number, timestep in enumerate(timesteps):
            noisy, per_clip = latents, timestep.expand(len(seeds))
            prediction = known[number] if number < len(known) else self.predict(noisy, condition, per_clip)
            if len(known) <= number < sampler.guided_steps:
                unguided = self.predict(noisy, unwanted, per_clip)
                prediction = unguided + _guidance(sampler, timestep.item()) * (prediction - unguided)
            latents = advance(prediction, timestep, noisy)
            clean = latents if number == len(timesteps) - 1 else self.denoised(noisy, prediction, per_clip)
            yield self.finish(clean, condition), prediction

    @torch.no_grad()
    def decode(self, latents: Tensor) -> np.ndarray:
        """Return the clips' frames, as uint8 [clip, frame, height, width, 3]."""
        # Tiles save gigabytes at full size. On a small frame their overlaps do not add up to the frame.
        self.vae.use_tiling = not self.preset.small
        # Together: for one small clip alone, torch takes a convolution that is over three times slower on a CPU.
        pixels = self.to_pixels(latents.to(self.device, self.vae.dtype)).float().cpu().nan_to_num().clamp(-1, 1)
        return ((pixels + 1) * 127.5).round().byte().permute(0, 2, 3, 4, 1).contiguous().numpy()

    def errors(self, latents: Tensor, condition: Conditioning, noise: Tensor, positions: Tensor) -> Tensor:
        """Return each clip's mean squared error."""
        return self.residuals(latents, condition, noise, positions).square().mean(dim=1)

    def clean_errors(self, latents: Tensor, condition: Conditioning, noise: Tensor, positions: Tensor) -> Tensor:
        """Return each clip's mean squared error in the clean latents, over a mean absolute one that has no gradient."""
        missed = self.residuals(latents, condition, noise, positions, of_clean=True)
        return missed.square().mean(dim=1) / missed.detach().abs().mean(dim=1).clamp(min=1e-5)

    def residuals(
        self, latents: Tensor, condition: Conditioning, noise: Tensor, positions: Tensor, of_clean: bool = False
    ) -> Tensor:
        """Return each clip's prediction less its target, flattened. All is in fp32, since beta magnifies rounding."""
        clean, noise = latents.to(self.device).float(), noise.to(self.device)
        timesteps = self.timesteps_at(positions).to(self.device)
        noisy = self.add_noise(clean, noise, timesteps)
        prediction = self.predict(noisy, self._on_device(condition), timesteps).float()
        if of_clean:
            return self.generated(self.denoised(noisy, prediction, timesteps) - clean, condition).flatten(1)
        return self.generated(prediction - self.target(clean, noise, timesteps), condition).flatten(1)

    @cached_property
    def vae(self) -> Any:
        return self.parts.network("vae", torch.float32 if self.vae_in_fp32 else self.dtype).to(self.device)

    @cached_property
    def experts(self) -> list[Any]:
        """The transformers, the one for high noise first. Loading them unloads the encoders."""
        self.encoders.clear()
        experts = [self.parts.network(name, self.dtype) for name in EXPERTS[: self.preset.experts]]
        blocks = [block for expert in experts for block in getattr(expert, self.blocks_name)]
        for expert in experts:
            if self.fp8:
                expert.enable_layerwise_casting(torch.float8_e4m3fn, self.dtype)
            if self.compute.offload or not self.preset.small:
                expert.enable_gradient_checkpointing()
        if not self.sharded:
            place(experts, blocks if self.compute.offload else experts if experts[1:] else [], self.device)
        # The casts of fp8 storage change a weight's type in the middle of a block, which cannot be compiled.
        if self.compute.compile and not (self.preset.small or self.fp8):
            compile_blocks(blocks)
        return experts

    def encoder(self, part: str, dtype: torch.dtype) -> Any:
        if part not in self.encoders:
            self.encoders[part] = self.parts.network(part, dtype).to(self.device)
        return self.encoders[part]

    def tokens(self, text: str, length: int) -> Any:
        options = {"padding": "max_length", "max_length": length, "truncation": True, "return_tensors": "pt"}
        return self._tokenizer([text], **options).to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        return self.parts.processor("tokenizer")

    def _on_device(self, condition: Conditioning) -> Conditioning:
        return {name: tensor.to(self.device) for name, tensor in condition.items()}


def compile_blocks(blocks: Sequence[Any]) -> None:
    # Each bucket and each set of LoRAs needs a graph of its own, with and without gradients.
    torch._dynamo.config.recompile_limit = 128
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=False)


def _guidance(sampler: Sampler, timestep: float) -> float:
    if not sampler.dynamic_guidance:
        return sampler.guidance
    # As in diffusers, which sets the timestep, not the step's number, against the count of steps.
    return 1 + sampler.guidance * (1 - math.cos(math.pi * ((sampler.steps - timestep) / sampler.steps) ** 5.0)) / 2
