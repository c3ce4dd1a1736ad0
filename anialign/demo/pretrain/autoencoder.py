"""cel-tiny's VAE: 4x in space and in time."""

import random
from pathlib import Path

import torch
from diffusers import AutoencoderKLCogVideoX
from torch import Tensor, nn

from anialign.demo.pretrain.clips import training_clip
from anialign.demo.pretrain.loop import fit
from anialign.demo.scene import SIZE

LATENT_CHANNELS = 12
CROP = 32
BATCH = 6


def train_autoencoder(steps: int, checkpoint: Path) -> AutoencoderKLCogVideoX:
    torch.manual_seed(0)
    vae = AutoencoderKLCogVideoX(
        down_block_types=("CogVideoXDownBlock3D",) * 3,
        up_block_types=("CogVideoXUpBlock3D",) * 3,
        block_out_channels=(16, 32, 48),
        latent_channels=LATENT_CHANNELS,
        layers_per_block=1,
        norm_num_groups=1,
        sample_height=SIZE,
        sample_width=SIZE,
    )
    # A narrow posterior from the start, or its noise drowns the first steps.
    nn.init.constant_(vae.encoder.conv_out.conv.bias[LATENT_CHANNELS:], -6)
    for module in vae.modules():
        if isinstance(module, nn.Conv3d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last_3d)

    def loss_at(step: int) -> Tensor:
        # Crops buy more steps. Whole frames come last, since group norm sees other statistics in them.
        whole = step >= 0.9 * steps
        clips = [training_clip(step * BATCH + index)[1] for index in range(BATCH // 2 if whole else BATCH)]
        rng = random.Random(step)
        pixels = torch.stack(clips if whole else [_crop(clip, rng) for clip in clips])
        posterior = vae.encode(pixels).latent_dist
        latents = posterior.sample().float()
        # The decoder must forgive the small errors of a small transformer.
        slack = 0.25 * latents.std() * torch.rand(len(latents), 1, 1, 1, 1)
        error = vae.decode(latents + slack * torch.randn_like(latents)).sample.float() - pixels
        divergence = (posterior.mean.float().square() + posterior.var - posterior.logvar - 1).mean() / 2
        return error.abs().mean() + 2 * error.square().mean() + 3e-4 * divergence

    fit(vae, loss_at, steps, 4e-3, checkpoint)
    with torch.no_grad():
        sample = torch.stack([training_clip(index)[1] for index in range(32)])
        vae.register_to_config(scaling_factor=round(1 / vae.encode(sample).latent_dist.mean.std().item(), 4))
    return vae.eval()


def _crop(clip: Tensor, rng: random.Random) -> Tensor:
    """Return a random crop that favours the middle, where the character is."""
    top, left = (round(rng.triangular(0, SIZE - CROP)) for _ in range(2))
    return clip[..., top : top + CROP, left : left + CROP]
