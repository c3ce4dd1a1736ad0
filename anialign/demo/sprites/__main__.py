"""`python -m anialign.demo.sprites`: trains the small Wan, or makes a workspace that aligns it."""

import contextlib
from pathlib import Path

import typer

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.command()
def pretrain(
    art: Path,
    out: Path,
    checkpoints: Path = Path(".work/pretrain-sprites"),
    vae_steps: int = 1500,
    steps: int = 2400,
    clips: int = 3000,
) -> None:
    """Train the generator on the sprites in ART, into OUT. An interrupted run continues from its checkpoints."""
    from anialign.demo.sprites import pretrain as training
    from anialign.demo.sprites.shots import CHARACTERS
    from anialign.models.devices import resolve_device

    checkpoints.mkdir(parents=True, exist_ok=True)
    shots, pixels = training.clean_clips(art, clips, CHARACTERS)
    pixels = pixels.to(resolve_device())
    pipeline = training.untrained_pipeline(
        training.train_autoencoder(pixels, vae_steps, checkpoints / "autoencoder.pt")
    )
    training.train_denoiser(pipeline, shots, pixels, steps, checkpoints / "denoiser.pt")
    training.save(pipeline, out)


@app.command()
def teach_last_frames(
    art: Path,
    model: Path,
    out: Path,
    checkpoints: Path = Path(".work/pretrain-sprites"),
    steps: int = 400,
    clips: int = 1200,
) -> None:
    """Go on training MODEL with each clip's last frame given too, into OUT, so that it can in-between."""
    from diffusers import WanImageToVideoPipeline

    from anialign.demo.sprites import pretrain as training
    from anialign.demo.sprites.shots import CHARACTERS
    from anialign.models.devices import resolve_device

    checkpoints.mkdir(parents=True, exist_ok=True)
    shots, pixels = training.clean_clips(art, clips, CHARACTERS)
    pipeline = WanImageToVideoPipeline.from_pretrained(model).to(resolve_device())
    checkpoint = checkpoints / "last-frames.pt"
    training.train_denoiser(pipeline, shots, pixels.to(pipeline.device), steps, checkpoint, last_frame=True)
    training.save(pipeline, out)


@app.command()
def workspace(
    art: Path, model: Path, folder: Path, last_frames: bool = False, rated_shots: int = 64, train_prompts: int = 256
) -> None:
    """Make FOLDER a workspace with the world's prompts and simulated ratings. `anialign run` there aligns MODEL.

    With --last-frames the shots are in-betweened, by a MODEL from `teach-last-frames`.
    """
    from anialign.config.settings import Settings
    from anialign.demo.sprites.dataset import PROMPTS, RATED_SHOTS, settings_for, write_sprite_data
    from anialign.flows.preparation import create_workspace
    from anialign.io.files import refuse_full

    refuse_full(folder)
    settings = Settings().changed(settings_for(model, last_frames))
    counts = RATED_SHOTS | {"train": rated_shots}, PROMPTS | {"train": train_prompts}
    write_sprite_data(folder / "data", art, model, *counts, last_frames)
    with contextlib.chdir(folder):
        create_workspace(settings)


if __name__ == "__main__":
    app()
