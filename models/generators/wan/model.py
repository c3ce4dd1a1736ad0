"""Wan 2.1 and 2.2, which match flows. Latents are [clip, channel, frame, height, width]."""

from functools import cached_property
from threading import Lock

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler
from diffusers.utils.torch_utils import randn_tensor
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from anialign.models.generators.base import Sampler
from anialign.models.generators.model import Advance, Conditioning, GeneratorModel, Streams

TEXT_TOKENS = 512
TIMESTEPS = 1000
FRAMES_PER_LATENT = 4
HAS_LAST_FRAME = "has_last_frame"
"""A condition holds this only with a last frame, so that the two kinds never share a batch."""
_ONE_DECODE_AT_A_TIME = Lock()


class Wan(GeneratorModel):
    blocks_name = "blocks"
    vae_in_fp32 = True

    def encode_text(self, text: str) -> Tensor:
        from diffusers.pipelines.wan.pipeline_wan_i2v import prompt_clean

        tokens = self.tokens(prompt_clean(text), TEXT_TOKENS)
        states = self.encoder("text_encoder", self.dtype)(tokens.input_ids, tokens.attention_mask)[0]
        return states.masked_fill(tokens.attention_mask[..., None] == 0, 0)

    def encode_frames(self, first: np.ndarray | None, last: np.ndarray | None) -> Conditioning:
        if first is None:
            return {}
        clip, condition = self.as_clip(first), {}
        if not self._expands_timesteps:
            # The 14B models see zero pixels for the frames that are not given, which do not encode to zero latents.
            clip = pad(clip, (0, 0, 0, 0, 0, self.sampler.frames - 1))
        if last is not None:
            clip[:, :, -1:] = self.as_clip(last)
            condition[HAS_LAST_FRAME] = torch.ones(1)
        mean, std = self._statistics
        condition["image"] = (self.vae.encode(clip).latent_dist.mode() - mean) / std
        if self.config.get("image_dim"):
            images = [Image.fromarray(image) for image in (first, last) if image is not None]
            inputs = self.parts.processor("image_processor")(images=images, return_tensors="pt")
            seen = self.encoder("image_encoder", torch.float32)(**inputs.to(self.device), output_hidden_states=True)
            features = seen.hidden_states[-2].to(self.dtype)
            condition["image_features"] = features if last is None else features[None]
        return condition

    def begin(self, condition: Conditioning, streams: Streams) -> tuple[Tensor, Conditioning]:
        factor = self.parts.config("vae").get("scale_factor_spatial") or 8
        usual = self.sampler.height // factor, self.sampler.width // factor
        frames = (self.sampler.frames - 1) // FRAMES_PER_LATENT + 1
        size = condition["image"].shape[3:] if "image" in condition else usual
        shape = (len(streams), self.config["out_channels"], frames, *size)
        return randn_tensor(shape, streams, self.device, torch.float32), condition

    def schedule(self, sampler: Sampler, streams: Streams) -> tuple[Tensor, Advance]:
        if sampler.scheduler == "euler":
            scheduler = FlowMatchEulerDiscreteScheduler(shift=sampler.shift)
        else:
            flow = {"prediction_type": "flow_prediction", "use_flow_sigmas": True, "flow_shift": sampler.shift}
            scheduler = UniPCMultistepScheduler.from_config(self.parts.config("scheduler"), **flow)
        scheduler.set_timesteps(sampler.steps, device=self.device)
        return scheduler.timesteps, lambda *inputs: scheduler.step(*inputs, return_dict=False)[0]

    def timesteps_at(self, positions: Tensor) -> Tensor:
        return (TIMESTEPS * _shifted(positions.double(), self.sampler.shift or 1)).float()

    def add_noise(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        return clean.lerp(noise, timesteps.view(-1, 1, 1, 1, 1) / TIMESTEPS)

    def target(self, clean: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        return noise - clean

    def denoised(self, noisy: Tensor, prediction: Tensor, timesteps: Tensor) -> Tensor:
        return noisy - timesteps.view(-1, 1, 1, 1, 1) / TIMESTEPS * prediction

    def predict(self, noisy: Tensor, condition: Conditioning, timesteps: Tensor) -> Tensor:
        expert = self.experts[0 if timesteps.float().mean() >= TIMESTEPS * self._boundary else 1]
        first = torch.zeros_like(noisy[:, :1])
        first[:, :, 0] = 1
        if "image" not in condition:
            inputs = noisy
        elif self._expands_timesteps:
            inputs = self.finish(noisy, condition)
            # Each token has a timestep of its own, which is 0 on the clean frame.
            timesteps = (1 - first[..., ::2, ::2]).flatten(1) * timesteps[:, None]
        else:
            # A latent frame has a channel of the mask for each of its frames. The first stands for one frame alone.
            mask = first.repeat(1, FRAMES_PER_LATENT, 1, 1, 1)
            mask[:, -1, -1] = float(HAS_LAST_FRAME in condition)
            inputs = torch.cat([noisy, mask, condition["image"]], dim=1)
        features = condition.get("image_features")
        return expert(
            hidden_states=inputs.to(self.dtype),
            timestep=timesteps,
            encoder_hidden_states=condition["text"].to(self.dtype),
            # FLF2V takes a clip's two pictures as neighbours in the batch.
            encoder_hidden_states_image=None if features is None else features.flatten(0, -3).to(self.dtype),
            return_dict=False,
        )[0]

    def finish(self, latents: Tensor, condition: Conditioning) -> Tensor:
        is_given = self._image_is_first_frame(condition)
        return torch.cat([condition["image"], latents[:, :, 1:]], dim=2) if is_given else latents

    def generated(self, latents: Tensor, condition: Conditioning) -> Tensor:
        return latents[:, :, 1:] if self._image_is_first_frame(condition) else latents

    def to_pixels(self, latents: Tensor) -> Tensor:
        mean, std = self._statistics
        # The VAE keeps the frames before in itself.
        with _ONE_DECODE_AT_A_TIME:
            return self.vae.decode(latents * std + mean).sample

    @property
    def spans(self) -> list[tuple[float, float]]:
        boundary = float(_shifted(torch.tensor(self._boundary, dtype=torch.float64), 1 / (self.sampler.shift or 1)))
        return [(boundary, 1), (0, boundary)][: self.preset.experts]

    @property
    def _boundary(self) -> float:
        return self.parts.index.get("boundary_ratio") or 0

    def _image_is_first_frame(self, condition: Conditioning) -> bool:
        return self._expands_timesteps and "image" in condition

    @property
    def _expands_timesteps(self) -> bool:
        """Whether a start image takes the place of the first latent frame, as in Wan2.2 5B."""
        return bool(self.parts.index.get("expand_timesteps"))

    @cached_property
    def _statistics(self) -> list[Tensor]:
        config = self.vae.config
        return [
            torch.tensor(config[name], device=self.device).view(-1, 1, 1, 1) for name in ("latents_mean", "latents_std")
        ]


def _shifted(positions: Tensor, shift: float) -> Tensor:
    """Return the share of noise at each position. The inverse shift undoes it."""
    return shift * positions / (1 + (shift - 1) * positions)
