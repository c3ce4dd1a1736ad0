"""CogVideoX and CogVideoX 1.5, which predict v. Latents are [clip, frame, channel, height, width]."""

from functools import cache, cached_property

import numpy as np
import torch
from diffusers import CogVideoXDDIMScheduler, CogVideoXDPMScheduler
from diffusers.models.embeddings import get_3d_rotary_pos_embed
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from anialign.models.generators.base import Sampler
from anialign.models.generators.model import Advance, Conditioning, GeneratorModel, Streams


class CogVideoX(GeneratorModel):
    blocks_name = "transformer_blocks"

    def encode_text(self, text: str) -> Tensor:
        # The model was trained with the padding attended to, so there is no mask.
        tokens = self.tokens(text, self.config["max_text_seq_length"])
        return self.encoder("text_encoder", self.dtype)(tokens.input_ids)[0]

    def encode_frames(self, first: np.ndarray | None, last: np.ndarray | None) -> Conditioning:
        assert first is not None
        posterior = self.vae.encode(self.as_clip(first)).latent_dist
        return {"image_mean": posterior.mean, "image_std": posterior.std}

    def begin(self, condition: Conditioning, streams: Streams) -> tuple[Tensor, Conditioning]:
        mean, std = condition["image_mean"].to(self.dtype), condition["image_std"].to(self.dtype)
        image = mean + std * randn_tensor(mean.shape, streams, self.device, self.dtype)
        shape = (len(streams), self._latent_frames + self._padding, mean.shape[1], *mean.shape[3:])
        return randn_tensor(shape, streams, self.device, self.dtype), condition | {"image_mean": image}

    def schedule(self, sampler: Sampler, streams: Streams) -> tuple[Tensor, Advance]:
        kind = CogVideoXDPMScheduler if sampler.scheduler == "dpm" else CogVideoXDDIMScheduler
        scheduler = kind.from_config(self.parts.config("scheduler"), timestep_spacing="trailing")
        scheduler.set_timesteps(sampler.steps, self.device)
        clean = earlier = None

        def advance(velocity: Tensor, timestep: Tensor, latents: Tensor) -> Tensor:
            nonlocal clean, earlier
            inputs = (clean, timestep, earlier) if sampler.scheduler == "dpm" else (timestep,)
            latents, clean = scheduler.step(velocity, *inputs, latents, generator=streams, return_dict=False)
            earlier = timestep
            return latents.to(self.dtype)

        return scheduler.timesteps, advance

    def timesteps_at(self, positions: Tensor) -> Tensor:
        return (positions * len(self._signal)).long().clamp(max=len(self._signal) - 1)

    def add_noise(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        signal = self._signal[timesteps]
        return signal.sqrt() * clean + (1 - signal).sqrt() * noise

    def target(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        signal = self._signal[timesteps]
        return signal.sqrt() * noise - (1 - signal).sqrt() * clean

    def denoised(self, noisy: Tensor, prediction: Tensor, timesteps: Tensor) -> Tensor:
        signal = self._signal[timesteps]
        return signal.sqrt() * noisy - (1 - signal).sqrt() * prediction

    def predict(self, noisy: Tensor, condition: Conditioning, timesteps: Tensor) -> Tensor:
        # The image's latent, followed by zero latents, joins the clip's on the channel axis.
        start = torch.zeros_like(noisy, dtype=self.dtype)
        start[:, :1] = self._image_scale * condition["image_mean"].transpose(1, 2)
        return self.experts[0](
            hidden_states=torch.cat([noisy.to(self.dtype), start], dim=2),
            encoder_hidden_states=condition["text"].to(self.dtype),
            timestep=timesteps,
            ofs=start.new_full((1,), 2.0) if self.config.get("ofs_embed_dim") else None,
            image_rotary_emb=self._rotary(noisy.shape[1], *noisy.shape[3:]),
            return_dict=False,
        )[0].float()

    def to_pixels(self, latents: Tensor) -> Tensor:
        return self.vae.decode(1 / self.vae.config.scaling_factor * latents[:, self._padding :].transpose(1, 2)).sample

    @property
    def _latent_frames(self) -> int:
        return (self.sampler.frames - 1) // self.config["temporal_compression_ratio"] + 1

    @property
    def _padding(self) -> int:
        """The extra latent frames for CogVideoX 1.5, which takes them in twos. They are trained on, but not decoded."""
        return -self._latent_frames % (self.config.get("patch_size_t") or 1)

    @cached_property
    def _image_scale(self) -> float:
        vae = self.parts.config("vae")
        return 1 / vae["scaling_factor"] if vae.get("invert_scale_latents") else vae["scaling_factor"]

    @cached_property
    def _signal(self) -> Tensor:
        signal = CogVideoXDPMScheduler.from_config(self.parts.config("scheduler")).alphas_cumprod
        return signal.float().view(-1, 1, 1, 1, 1).to(self.device)

    def _rotary(self, frames: int, height: int, width: int) -> tuple[Tensor, Tensor] | None:
        config, patch = self.config, self.config["patch_size"]
        if not config["use_rotary_positional_embeddings"]:
            return None
        grid, size = (height // patch, width // patch), config["attention_head_dim"]
        if not config.get("patch_size_t"):
            return _rotary_table(size, ((0, 0), grid), grid, frames, device=self.device)
        largest, frames = (
            (config["sample_height"] // patch, config["sample_width"] // patch),
            frames // config["patch_size_t"],
        )
        return _rotary_table(size, None, grid, frames, grid_type="slice", max_size=largest, device=self.device)


_rotary_table = cache(get_3d_rotary_pos_embed)
