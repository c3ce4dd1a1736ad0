"""CogVideoX image-to-video. Latents are [clip, frame, channel, height, width]."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from diffusers import CogVideoXDPMScheduler, CogVideoXImageToVideoPipeline
from diffusers.utils.torch_utils import randn_tensor
from PIL import Image
from torch import Tensor
from transformers import T5EncoderModel

from anialign.models.generator.presets import Sampler

SMALLEST_TILED_HEIGHT = 480

Condition = dict[str, Tensor]
"""A prompt and its start image, encoded. Several are stacked along the first axis."""


def stacked(conditions: Sequence[Condition]) -> Condition:
    return {name: torch.cat([condition[name] for condition in conditions]) for name in conditions[0]}


class CogVideoX:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.dtype = torch.bfloat16 if self.device.type == "cuda" else torch.float32
        self.pipeline = CogVideoXImageToVideoPipeline.from_pretrained(
            folder, text_encoder=None, dtype=self.dtype, use_safetensors=True
        ).to(self.device)
        self.transformer, self.vae = self.pipeline.transformer, self.pipeline.vae
        self.scheduler = CogVideoXDPMScheduler.from_config(self.pipeline.scheduler.config, timestep_spacing="trailing")
        # Tiles save gigabytes at full size. On a small frame their overlaps do not add up to the frame.
        if self.vae.config.sample_height >= SMALLEST_TILED_HEIGHT:
            self.vae.enable_tiling()
        config, factor = self.transformer.config, self.pipeline.vae_scale_factor_spatial
        self.height, self.width = config.sample_height * factor, config.sample_width * factor
        frames = (config.sample_frames - 1) // self.pipeline.vae_scale_factor_temporal + 1
        self.latent_shape = (frames, config.out_channels, config.sample_height, config.sample_width)

    @torch.no_grad()
    def encode(self, prompt: str, image: np.ndarray) -> Condition:
        """`image` already has the model's size."""
        if self.pipeline.text_encoder is None:
            encoder = T5EncoderModel.from_pretrained(
                self.folder / "text_encoder", dtype=self.dtype, use_safetensors=True
            )
            self.pipeline.text_encoder = encoder.to(self.device)
        text, no_text = self.pipeline.encode_prompt(
            prompt, max_sequence_length=self.transformer.config.max_text_seq_length, device=self.device
        )
        pixels = self.pipeline.video_processor.preprocess(Image.fromarray(image), self.height, self.width)
        posterior = self.vae.encode(pixels.to(self.device, self.dtype).unsqueeze(2)).latent_dist
        parts = {"text": text, "no_text": no_text, "image_mean": posterior.mean, "image_std": posterior.std}
        return {name: tensor.cpu().contiguous() for name, tensor in parts.items()}

    def release_text_encoder(self) -> None:
        self.pipeline.text_encoder = None

    @torch.no_grad()
    def sample(self, condition: Condition, seeds: Sequence[int], sampler: Sampler) -> Tensor:
        """Draws from each seed in the stock pipeline's order, so that a seed means the same clip there."""
        streams = [torch.Generator().manual_seed(seed) for seed in seeds]
        condition = self._on_device(condition)

        def noise(*shape: int) -> Tensor:
            return randn_tensor(shape, streams, self.device, self.dtype)

        image = condition["image_mean"] + condition["image_std"] * noise(*condition["image_mean"].shape)
        latents = noise(len(seeds), *self.latent_shape)
        self.scheduler.set_timesteps(sampler.steps, self.device)
        clean = earlier = None
        for timestep in self.scheduler.timesteps:
            timesteps = timestep.expand(len(seeds))
            velocity = self._predict(latents, image, condition["text"], timesteps)
            if sampler.guidance > 1:
                unguided = self._predict(latents, image, condition["no_text"], timesteps)
                velocity = unguided + _guidance(sampler, timestep.item()) * (velocity - unguided)
            latents, clean = self.scheduler.step(
                velocity, clean, timestep, earlier, latents, generator=streams, return_dict=False
            )
            latents, earlier = latents.to(self.dtype), timestep
        return latents.cpu()

    @torch.no_grad()
    def decode(self, latents: Tensor) -> np.ndarray:
        """uint8 [clip, frame, height, width, 3]."""
        pixels = torch.cat([self.pipeline.decode_latents(clip[None].to(self.device, self.dtype)) for clip in latents])
        return ((pixels.float().clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 4, 1).cpu().numpy().copy()

    def draw_timesteps(self, count: int, stream: torch.Generator) -> Tensor:
        return torch.randint(self.scheduler.config.num_train_timesteps, (count,), generator=stream)

    def errors(self, latents: Tensor, condition: Condition, noise: Tensor, timesteps: Tensor) -> Tensor:
        """Each clip's mean squared v-prediction error. Noising and reducing are in fp32: beta magnifies rounding."""
        condition = self._on_device(condition)
        clean, noise, timesteps = latents.to(self.device).float(), noise.to(self.device), timesteps.to(self.device)
        signal = self.scheduler.alphas_cumprod.to(self.device)[timesteps].float().view(-1, 1, 1, 1, 1)
        noisy = signal.sqrt() * clean + (1 - signal).sqrt() * noise
        target = signal.sqrt() * noise - (1 - signal).sqrt() * clean
        velocity = self._predict(noisy, condition["image_mean"], condition["text"], timesteps)
        return (velocity - target).square().flatten(1).mean(dim=1)

    def _predict(self, noisy: Tensor, image: Tensor, text: Tensor, timesteps: Tensor) -> Tensor:
        # The image's latent, followed by zero latents, joins the clip's on the channel axis.
        start = torch.zeros_like(noisy)
        start[:, :1] = self.vae.config.scaling_factor * image.transpose(1, 2)
        inputs = torch.cat([noisy, start], dim=2).to(self.dtype)
        return self.transformer(inputs, text, timesteps, image_rotary_emb=self._rotary, return_dict=False)[0].float()

    @cached_property
    def _rotary(self) -> tuple[Tensor, Tensor] | None:
        if not self.transformer.config.use_rotary_positional_embeddings:
            return None
        frames = self.latent_shape[0]
        return self.pipeline._prepare_rotary_positional_embeddings(self.height, self.width, frames, self.device)

    def _on_device(self, condition: Condition) -> Condition:
        return {name: tensor.to(self.device, self.dtype) for name, tensor in condition.items()}


def _guidance(sampler: Sampler, timestep: float) -> float:
    if not sampler.dynamic_guidance:
        return sampler.guidance
    # As in diffusers, which sets the timestep, not the step's number, against the count of steps.
    return 1 + sampler.guidance * (1 - math.cos(math.pi * ((sampler.steps - timestep) / sampler.steps) ** 5.0)) / 2
