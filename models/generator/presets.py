"""Each generator's own defaults for sampling and tuning."""

from dataclasses import dataclass, replace
from pathlib import Path

from anialign.errors import UserError
from anialign.files import read_json
from anialign.settings import FinetuneSettings, GeneratorSettings


@dataclass(frozen=True)
class Sampler:
    model: str
    steps: int
    guidance: float
    dynamic_guidance: bool
    fps: int
    batch: int
    """Clips that go through the transformer at once."""


@dataclass(frozen=True)
class Tuning:
    beta: float
    learning_rate: float
    steps: int
    pairs_per_step: int
    rank: int
    targets: tuple[str, ...]
    gradient_checkpointing: bool


BUNDLED = {"cel-tiny": Path(__file__).parent / "cel-tiny"}
PRESETS = {
    "cel-tiny": (
        Sampler("cel-tiny", steps=10, guidance=3.0, dynamic_guidance=False, fps=8, batch=8),
        Tuning(
            beta=300,
            learning_rate=5e-4,
            steps=100,
            pairs_per_step=4,
            rank=32,
            # Adapting the values too gave more drift and less gain on the validation prompts.
            targets=("to_q", "to_k"),
            gradient_checkpointing=False,
        ),
    ),
    # Sampling and beta are the paper's. Its release trains all weights, so the rest are usual values for a LoRA.
    "cogvideox-5b": (
        Sampler("THUDM/CogVideoX-5b-I2V", steps=50, guidance=6.0, dynamic_guidance=True, fps=8, batch=1),
        Tuning(
            beta=5000,
            learning_rate=1e-5,
            steps=1000,
            pairs_per_step=4,
            rank=64,
            targets=("to_q", "to_k", "to_v", "to_out.0"),
            gradient_checkpointing=True,
        ),
    ),
}
# For a hub id or a folder.
FALLBACK = "cogvideox-5b"


def sampler_for(settings: GeneratorSettings) -> Sampler:
    changes = settings.model_dump(exclude_none=True, exclude={"model"} if settings.model in PRESETS else None)
    return replace(PRESETS.get(settings.model, PRESETS[FALLBACK])[0], **changes)


def tuning_for(model: str, settings: FinetuneSettings) -> Tuning:
    changes = settings.model_dump(exclude_none=True, include=set(Tuning.__dataclass_fields__))
    return replace(PRESETS.get(model, PRESETS[FALLBACK])[1], **changes)


def local_folder(model: str) -> Path | None:
    """The pipeline's folder, or None for a hub id. Refuses what is neither, before any work is done."""
    folder = BUNDLED.get(model, Path(model))
    if folder.is_dir():
        check_pipeline(folder)
        return folder
    if model.count("/") != 1 or model.startswith(("/", ".")):
        raise UserError(f"generator.model is {model!r}: not a folder, a hub id or a preset ({', '.join(PRESETS)}).")
    return None


def check_pipeline(folder: Path) -> None:
    if not (folder / "model_index.json").is_file():
        raise UserError(f"{folder}: there is no model_index.json in it, so it is not a diffusers pipeline folder.")
    kind = read_json(folder / "model_index.json").get("_class_name")
    if kind != "CogVideoXImageToVideoPipeline":
        raise UserError(f"{folder}: a {kind}. anialign tunes CogVideoXImageToVideoPipeline.")
    if read_json(folder / "transformer" / "config.json").get("patch_size_t"):
        raise UserError(f"{folder}: CogVideoX 1.5 is not supported. Use a model built on CogVideoX-5B-I2V.")
