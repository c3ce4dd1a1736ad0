"""Finds the files and folders that the settings put in place of a pipeline's own networks."""

import re
from pathlib import Path

from anialign.config.settings import GeneratorSettings
from anialign.errors import UserError
from anialign.models.generators.base import EXPERTS
from anialign.models.generators.checkpoint_files import network_shapes

WEIGHT_SUFFIXES = (".bin", ".ckpt", ".gguf", ".pt", ".pth", ".safetensors")
VENDOR_EXPERTS = ("high_noise_model", "low_noise_model")
# Not within a word such as "flow", unless a capital sets it apart.
SIDE_WORD = re.compile(r"(?<![a-zA-Z])(?:high|low)|High|Low|(?<![A-Z])(?:HIGH|LOW)")


def local_weights(settings: GeneratorSettings) -> dict[str, Path]:
    """Return the file or the folder of shards for each part that the user brings, the transformers first."""
    others = {"vae": settings.vae, "text_encoder": settings.text_encoder}
    places = dict(zip(EXPERTS, _transformers(settings), strict=False))
    places |= {part: Path(place) for part, place in others.items() if place}
    for place in places.values():
        network_shapes(place)
    return places


def _transformers(settings: GeneratorSettings) -> list[Path]:
    model, second = Path(settings.model), settings.low_noise_model
    if not model.is_dir():
        first = model if model.suffix in WEIGHT_SUFFIXES else None
    elif (model / "model_index.json").exists():
        first = None
    elif any((model / name).is_dir() for name in VENDOR_EXPERTS):
        first, second = model / VENDOR_EXPERTS[0], second or str(model / VENDOR_EXPERTS[1])
    else:
        first = model if any(model.glob("*.safetensors*")) else None
    if not first:
        if second or settings.pipeline:
            raise UserError(
                "generator.low_noise_model and generator.pipeline need a file or a vendor's folder as generator.model."
            )
        return []
    if not second:
        return [first]
    sides = _side(first), _side(Path(second))
    if sides[0] != sides[1] and (sides[0] == "low" or sides[1] == "high"):
        raise UserError(
            f"{first}: by their names, generator.model and generator.low_noise_model are swapped. "
            "The high-noise expert goes in generator.model."
        )
    return [first, Path(second)]


def _side(place: Path) -> str | None:
    """Return which expert a name says that it is. The vendors' two files differ only in their folders' names."""
    for name in (place.name, place.absolute().parent.name):
        if len(words := {word.lower() for word in SIDE_WORD.findall(name)}) == 1:
            return words.pop()
    return None
