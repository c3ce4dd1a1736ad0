"""Pretrains a tiny Wan on the drawn world, to show that the flow-matching loss learns.

python benchmarks/tiny_wan.py tiny-wan
anialign demo wan-demo --settings tiny-wan/settings.yaml
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan, UniPCMultistepScheduler, WanImageToVideoPipeline, WanTransformer3DModel
from transformers import UMT5Config, UMT5EncoderModel

from anialign.demo.pretrain.clips import training_clip
from anialign.demo.pretrain.loop import fit
from anialign.demo.pretrain.text import WIDTH, text_models
from anialign.demo.scene import FRAMES, SIZE

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHANNELS, SHIFT = 12, 3.0
BATCH, CLIPS, VAE_STEPS, STEPS = (48, 9600, 1400, 3600) if DEVICE == "cuda" else (12, 1800, 600, 1800)
SETTINGS = f"""\
generator: {{model: ., width: {SIZE}, height: {SIZE}, frames: {FRAMES}, steps: 8, guidance: 2}}
finetune: {{beta: 100, learning_rate: 0.0005, steps: 60, validations: 2}}
objectives: {{dpo: false, sft: false}}
"""


def main(out: Path, clips: int, vae_steps: int, steps: int) -> None:
    with multiprocessing.get_context("fork").Pool(initializer=torch.set_num_threads, initargs=(1,)) as pool:
        prompts, drawn = zip(*pool.map(_drawn, range(clips), chunksize=50), strict=True)
    pixels = torch.stack([torch.from_numpy(clip) for clip in drawn]).to(DEVICE)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as work:
        pipeline = _pipeline(_autoencoder(pixels, vae_steps, Path(work, "autoencoder.pt"))).to(DEVICE)
        _train(pipeline, prompts, pixels, steps, Path(work, "denoiser.pt"))
    for weight in pipeline.vae.parameters():
        weight.data = weight.data.contiguous()
    pipeline.save_pretrained(out)
    (out / "settings.yaml").write_text(SETTINGS)


def _drawn(index: int) -> tuple[str, object]:
    scene, pixels = training_clip(index)
    return scene.prompt, pixels.half().numpy()


def _autoencoder(pixels: torch.Tensor, steps: int, checkpoint: Path) -> AutoencoderKLWan:
    vae = AutoencoderKLWan(16, z_dim=CHANNELS, dim_mult=[1, 2, 4], num_res_blocks=1, temperal_downsample=[True, True])
    for weight in vae.to(DEVICE).parameters():
        weight.data = weight.data.contiguous(memory_format=torch.channels_last_3d) if weight.ndim == 5 else weight.data

    def loss_at(_step: int) -> torch.Tensor:
        clips = pixels[torch.randint(len(pixels), (BATCH // 3,))].float()
        latents = vae.encode(clips).latent_dist.mean.float()
        # The decoder must forgive the small errors of a small transformer.
        error = vae.decode(latents + 0.15 * latents.std() * torch.randn_like(latents)).sample.float() - clips
        return error.abs().mean() + 2 * error.square().mean() + 1e-4 * latents.square().mean()

    fit(vae, loss_at, steps, 3e-3, checkpoint)
    with torch.no_grad():
        std, mean = torch.std_mean(vae.encode(pixels[:BATCH].float()).latent_dist.mean, dim=(0, 2, 3, 4))
    vae.register_to_config(latents_mean=mean.tolist(), latents_std=std.tolist(), scale_factor_spatial=4)
    return vae.eval()


def _pipeline(vae: AutoencoderKLWan) -> WanImageToVideoPipeline:
    tokenizer, _ = text_models()
    text = UMT5Config(vocab_size=len(tokenizer), d_model=WIDTH, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    transformer = WanTransformer3DModel(
        num_attention_heads=4,
        attention_head_dim=32,
        num_layers=5,
        in_channels=2 * CHANNELS + 4,
        out_channels=CHANNELS,
        text_dim=WIDTH,
        freq_dim=64,
        ffn_dim=512,
        rope_max_seq_len=32,
    )
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=SHIFT)
    return WanImageToVideoPipeline(tokenizer, UMT5EncoderModel(text).eval(), vae, scheduler, transformer=transformer)


def _train(
    pipeline: WanImageToVideoPipeline, prompts: tuple[str, ...], pixels: torch.Tensor, steps: int, path: Path
) -> None:
    """The inputs come from the stock pipeline, and none from anialign, whose conventions this model then tests."""
    vae, latents, conditions, texts = pipeline.vae, [], [], []
    mean, std = (
        torch.tensor(vae.config[name], device=DEVICE).view(-1, 1, 1, 1) for name in ("latents_mean", "latents_std")
    )
    with torch.no_grad():
        for first in range(0, len(pixels), BATCH):
            clips = pixels[first : first + BATCH].float()
            latents.append((vae.encode(clips).latent_dist.mean - mean) / std)
            for_one = (1, CHANNELS, SIZE, SIZE, FRAMES, torch.float32, DEVICE)
            mask = pipeline.prepare_latents(clips[:1, :, 0], *for_one)[1][:, :4]
            start = torch.cat([clips[:, :, :1], torch.zeros_like(clips[:, :, 1:])], dim=2)
            image = (vae.encode(start).latent_dist.mean - mean) / std
            conditions.append(torch.cat([mask.expand(len(clips), -1, -1, -1, -1), image], dim=1))
            texts.append(pipeline._get_t5_prompt_embeds(list(prompts[first : first + BATCH]), device=DEVICE))
        no_text = pipeline._get_t5_prompt_embeds("", device=DEVICE)
    latents, conditions, texts = map(torch.cat, (latents, conditions, texts))

    def loss_at(_step: int) -> torch.Tensor:
        chosen, even = torch.randint(len(latents), (BATCH,)), torch.rand(BATCH, device=DEVICE)
        clean, share = latents[chosen], SHIFT * even / (1 + (SHIFT - 1) * even)
        noise = torch.randn_like(clean)
        text = torch.where(torch.rand(BATCH, 1, 1, device=DEVICE) < 0.1, no_text, texts[chosen])
        noisy = torch.cat([clean.lerp(noise, share.view(-1, 1, 1, 1, 1)), conditions[chosen]], dim=1)
        return (pipeline.transformer(noisy, 1000 * share, text).sample.float() - (noise - clean)).square().mean()

    fit(pipeline.transformer, loss_at, steps, 3e-3, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("out", type=Path)
    for option, default in (("--clips", CLIPS), ("--vae-steps", VAE_STEPS), ("--steps", STEPS)):
        parser.add_argument(option, type=int, default=default)
    main(**vars(parser.parse_args()))
