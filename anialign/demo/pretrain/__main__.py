"""`python -m anialign.demo.pretrain OUT`: trains cel-tiny and saves it as a diffusers pipeline folder."""

from pathlib import Path

import typer

from anialign.demo.pretrain.autoencoder import train_autoencoder
from anialign.demo.pretrain.denoiser import encode_clips, train_denoiser, untrained_pipeline


def main(
    out: Path,
    checkpoints: Path = Path(".work/pretrain"),
    vae_steps: int = 6000,
    steps: int = 10000,
    clips: int = 12000,
) -> None:
    """Train cel-tiny into OUT. An interrupted run continues from its checkpoints."""
    checkpoints.mkdir(parents=True, exist_ok=True)
    pipeline = untrained_pipeline(train_autoencoder(vae_steps, checkpoints / "autoencoder.pt"))
    data = encode_clips(pipeline, clips, checkpoints / "latents.safetensors")
    train_denoiser(pipeline, data, steps, checkpoints / "denoiser.pt")
    pipeline.save_pretrained(out)


if __name__ == "__main__":
    typer.run(main)
