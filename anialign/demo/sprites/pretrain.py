"""Trains the small Wan. Its inputs come from the stock pipeline and none from anialign, whose conventions it tests."""

import math
import multiprocessing
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import UMT5Config, UMT5EncoderModel

from anialign.demo.pretrain.loop import fit
from anialign.demo.pretrain.text import WIDTH, text_models
from anialign.demo.scene import FRAMES, SIZE
from anialign.demo.sprites.shots import ANSWERS, Shot, render
from anialign.models.devices import has_fast_bf16

CHANNELS, SHIFT = 32, 3.0
CROP = 32
BATCH = 32
# Only a trained model is taught last frames, and the first rate would undo its training.
RATE, FURTHER_RATE = 3e-3, 1e-3
PROMPT_DROPOUT, TEXT_TOKENS = 0.1, 6
# Far from the numbers of the dataset's shots.
FIRST_SHOT = 1_000_000


def clean_clips(art: Path, count: int, characters: int) -> tuple[list[Shot], Tensor]:
    """Return shots, and a right answer to each as uint8 [clip, 3, frame, height, width]."""
    shots = [Shot.numbered(FIRST_SHOT + number, characters) for number in range(count)]
    with multiprocessing.get_context("fork").Pool() as pool:
        clips = pool.map(partial(_clean_clip, art), shots, chunksize=100)
    return shots, torch.from_numpy(np.stack(clips)).permute(0, 4, 1, 2, 3)


def train_autoencoder(clips: Tensor, steps: int, checkpoint: Path) -> AutoencoderKLWan:
    torch.manual_seed(0)
    # Wan2.2's design, whose patches and shortcuts let it learn in minutes.
    vae = AutoencoderKLWan(
        32,
        z_dim=CHANNELS,
        dim_mult=[1, 2, 2],
        num_res_blocks=1,
        temperal_downsample=[True, True],
        is_residual=True,
        in_channels=12,
        out_channels=12,
        patch_size=2,
    )
    for name, weight in vae.to(clips.device).named_parameters():
        # Each residual block starts as the identity.
        weight.data *= not (".conv2." in name and "resnets" in name)
        weight.data = weight.data.contiguous(memory_format=torch.channels_last_3d) if weight.ndim == 5 else weight.data

    def loss_at(step: int) -> Tensor:
        # Crops cost a quarter. The attention over a frame still needs some whole ones.
        side, count = (SIZE, BATCH // 16) if step % 6 == 0 else (CROP, BATCH // 6)
        top, left = (0, 0) if side == SIZE else (8 * int(torch.randint(2, 5, ())), 8 * int(torch.randint(1, 4, ())))
        pixels = _signed(clips[torch.randint(len(clips), (count,))][..., top : top + side, left : left + side])
        latents = vae.encode(pixels).latent_dist.mean.float()
        # The decoder must forgive the small errors of a small transformer.
        error = vae.decode(latents + 0.05 * latents.std() * torch.randn_like(latents)).sample.float() - pixels
        return error.abs().mean() + 4 * error.square().mean() + 1e-4 * latents.square().mean()

    fit(vae, loss_at, steps, 3e-3, checkpoint)
    with torch.no_grad():
        std, mean = torch.std_mean(vae.encode(_signed(clips[:128])).latent_dist.mean, dim=(0, 2, 3, 4))
    vae.register_to_config(latents_mean=mean.tolist(), latents_std=std.tolist())
    return vae.eval()


def untrained_pipeline(vae: AutoencoderKLWan) -> WanImageToVideoPipeline:
    tokenizer, _ = text_models(ANSWERS)
    text = UMT5Config(vocab_size=len(tokenizer), d_model=WIDTH, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    transformer = WanTransformer3DModel(
        num_attention_heads=6,
        attention_head_dim=32,
        num_layers=6,
        in_channels=2 * CHANNELS + 4,
        out_channels=CHANNELS,
        text_dim=WIDTH,
        freq_dim=64,
        ffn_dim=768,
        rope_max_seq_len=32,
    )
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SHIFT)
    pipeline = WanImageToVideoPipeline(
        tokenizer, UMT5EncoderModel(text).eval(), vae, scheduler, transformer=transformer
    )
    return pipeline.to(vae.device)


@torch.no_grad()
def encode_clips(vae: AutoencoderKLWan, clips: Tensor, last_frame: bool = False) -> tuple[Tensor, Tensor]:
    """Return the latents of the clips, and of their copies with zeros in place of the frames that are not given."""
    mean, std = (
        torch.tensor(vae.config[name], device=vae.device).view(-1, 1, 1, 1) for name in ("latents_mean", "latents_std")
    )
    latents, images = [], []
    for batch in clips.split(BATCH):
        pixels = _signed(batch)
        given = pixels.clone()
        given[:, :, 1 : FRAMES - last_frame] = 0
        with torch.autocast(vae.device.type, torch.bfloat16, enabled=has_fast_bf16(vae.device)):
            clip, image = vae.encode(torch.cat([pixels, given])).latent_dist.mean.chunk(2)
        latents.append(((clip - mean) / std).half())
        images.append(((image - mean) / std).half())
    return torch.cat(latents), torch.cat(images)


def train_denoiser(
    pipeline: WanImageToVideoPipeline,
    shots: Sequence[Shot],
    clips: Tensor,
    steps: int,
    path: Path,
    last_frame: bool = False,
) -> None:
    """Train the transformer to make each clip from its first frame and, with `last_frame`, from its last too."""
    latents, images = encode_clips(pipeline.vae, clips, last_frame)
    device, prompts = latents.device, ["", *ANSWERS]
    with torch.no_grad():
        texts = pipeline._get_t5_prompt_embeds(prompts, device=device)
        blank = torch.zeros(1, 3, SIZE, SIZE, device=device)
        shape = 1, CHANNELS, SIZE, SIZE, FRAMES, torch.float32, device
        mask = pipeline.prepare_latents(blank, *shape, last_image=blank if last_frame else None)[1][:, :4]
    _attend_to_padding_once(pipeline.transformer, texts.shape[1])
    texts = texts[:, :TEXT_TOKENS]
    asked = torch.tensor([prompts.index(shot.prompt) for shot in shots], device=device)

    def loss_at(_step: int) -> Tensor:
        chosen = torch.randint(len(latents), (BATCH,), device=device)
        even = (torch.arange(BATCH, device=device) + torch.rand(BATCH, device=device)) / BATCH
        clean, share = latents[chosen].float(), SHIFT * even / (1 + (SHIFT - 1) * even)
        noise = torch.randn_like(clean)
        text = texts[asked[chosen] * (torch.rand(BATCH, device=device) > PROMPT_DROPOUT)]
        parts = [clean.lerp(noise, share.view(-1, 1, 1, 1, 1)), mask.expand(BATCH, -1, -1, -1, -1), images[chosen]]
        prediction = pipeline.transformer(torch.cat(parts, dim=1), 1000 * share, text).sample
        return (prediction.float() - (noise - clean)).square().mean()

    # For so few tokens, the plain attention has much the quicker backward pass.
    with sdpa_kernel(SDPBackend.MATH):
        fit(pipeline.transformer, loss_at, steps, FURTHER_RATE if last_frame else RATE, path, muon=not last_frame)


def _attend_to_padding_once(transformer: WanTransformer3DModel, length: int) -> None:
    """Let the last of `TEXT_TOKENS` stand for all the padding up to `length`, which is exact as it is all alike."""
    bias = torch.zeros(1, TEXT_TOKENS, device=transformer.device)
    bias[0, -1] = math.log(length - TEXT_TOKENS + 1)
    for block in transformer.blocks:
        block.attn2.register_forward_pre_hook(lambda _, inputs: (*inputs[:2], bias, *inputs[3:]))


def save(pipeline: WanImageToVideoPipeline, out: Path) -> None:
    """Save the weights in fp16, which halves them. They load as fp32."""
    for network in (pipeline.vae, pipeline.transformer):
        for weight in network.parameters():
            weight.data = weight.data.contiguous().half()
    pipeline.save_pretrained(out)


def _clean_clip(art: Path, shot: Shot) -> np.ndarray:
    answers = ANSWERS[shot.prompt]
    return render(shot, answers[shot.scenery % len(answers)], art)


def _signed(clips: Tensor) -> Tensor:
    return clips / 127.5 - 1
