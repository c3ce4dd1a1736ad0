"""cel-tiny's transformer, built and conditioned like CogVideoX-5B-I2V's."""

from pathlib import Path

import torch
from diffusers import (
    AutoencoderKLCogVideoX,
    CogVideoXDPMScheduler,
    CogVideoXImageToVideoPipeline,
    CogVideoXTransformer3DModel,
)
from rich.progress import track
from safetensors.torch import load_file, save_file
from torch import Tensor

from anialign.demo.pretrain.clips import training_clip
from anialign.demo.pretrain.loop import fit
from anialign.demo.pretrain.text import TOKENS, WIDTH, text_models
from anialign.demo.scene import FRAMES, SIZE, Scene

BATCH = 16
PROMPT_DROPOUT = 0.1


def untrained_pipeline(vae: AutoencoderKLCogVideoX) -> CogVideoXImageToVideoPipeline:
    tokenizer, text_encoder = text_models(Scene.numbered(number).prompt for number in range(1000))
    transformer = CogVideoXTransformer3DModel(
        num_attention_heads=4,
        attention_head_dim=32,
        num_layers=6,
        in_channels=2 * vae.config.latent_channels,
        out_channels=vae.config.latent_channels,
        time_embed_dim=64,
        text_embed_dim=WIDTH,
        max_text_seq_length=TOKENS,
        sample_height=SIZE // 4,
        sample_width=SIZE // 4,
        sample_frames=FRAMES,
        activation_fn="gelu",
        use_rotary_positional_embeddings=True,
        use_learned_positional_embeddings=True,
    )
    # The shift (CogVideoX-2B's) spends more of the schedule at high noise, where a clip's action is decided.
    scheduler = CogVideoXDPMScheduler(
        prediction_type="v_prediction",
        rescale_betas_zero_snr=True,
        timestep_spacing="trailing",
        snr_shift_scale=3.0,
        clip_sample=False,
    )
    return CogVideoXImageToVideoPipeline(tokenizer, text_encoder, vae, transformer, scheduler)


@torch.no_grad()
def encode_clips(pipeline: CogVideoXImageToVideoPipeline, count: int, store: Path) -> dict[str, Tensor]:
    """Return the latents of `count` clips, of their start images and of their prompts, and keep them in `store`."""
    if store.exists():
        return load_file(store)
    parts: dict[str, list[Tensor]] = {"clip": [], "image": [], "prompt": []}
    for first in track(range(0, count, 4), "Encoding clips"):
        scenes, clips = zip(*(training_clip(index) for index in range(first, first + 4)), strict=True)
        pixels = torch.stack(clips)
        for name, frames in (("clip", pixels), ("image", pixels[:, :, :1])):
            with torch.autocast("cpu", torch.bfloat16):
                latents = pipeline.vae.encode(frames).latent_dist.mean
            parts[name].append((pipeline.vae.config.scaling_factor * latents.float()).transpose(1, 2).half())
        parts["prompt"].append(_embed(pipeline, [scene.prompt for scene in scenes]))
    encoded = {name: torch.cat(tensors).contiguous() for name, tensors in parts.items()}
    save_file(encoded, store)
    return encoded


def train_denoiser(pipeline: CogVideoXImageToVideoPipeline, data: dict[str, Tensor], steps: int, path: Path) -> None:
    transformer, scheduler = pipeline.transformer, pipeline.scheduler
    rotary = pipeline._prepare_rotary_positional_embeddings(SIZE, SIZE, data["clip"].shape[1], torch.device("cpu"))
    no_prompt = _embed(pipeline, [""])
    # diffusers keeps the learned position table as a buffer; it trains once it is a parameter.
    transformer.patch_embed.pos_embedding = torch.nn.Parameter(0.5 * transformer.patch_embed.pos_embedding.float())

    def loss_at(_step: int) -> Tensor:
        chosen = torch.randint(len(data["clip"]), (BATCH,))
        clean, condition = data["clip"][chosen].float(), torch.zeros(BATCH, *data["clip"].shape[1:])
        condition[:, :1] = data["image"][chosen]
        prompt = torch.where(torch.rand(BATCH, 1, 1) < PROMPT_DROPOUT, no_prompt, data["prompt"][chosen])
        timesteps = ((torch.arange(BATCH) + torch.rand(BATCH)) / BATCH * 1000).long().clamp(max=999)
        noise = torch.randn_like(clean)
        noisy = torch.cat([scheduler.add_noise(clean, noise, timesteps), condition], dim=2)
        velocity = transformer(noisy, prompt, timesteps, image_rotary_emb=rotary).sample
        return (velocity.float() - scheduler.get_velocity(clean, noise, timesteps)).square().mean()

    fit(transformer, loss_at, steps, 3e-3, path)


@torch.no_grad()
def _embed(pipeline: CogVideoXImageToVideoPipeline, prompts: list[str]) -> Tensor:
    return pipeline.encode_prompt(prompts, do_classifier_free_guidance=False, max_sequence_length=TOKENS)[0]
