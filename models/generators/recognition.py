"""Finds the family and the preset of the model that the settings name, from configs and headers alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from anialign import plugins
from anialign.config.settings import GeneratorSettings
from anialign.errors import UserError
from anialign.models.generators import FAMILIES
from anialign.models.generators.base import Family, Preset
from anialign.models.generators.checkpoint_files import UNQUANTISED, read_config, tensor_shapes
from anialign.models.hub import model_folder

PLACE = "generator.family"


def load_family(name: str) -> Family:
    family = plugins.load(plugins.full_reference(name, FAMILIES, PLACE), PLACE)
    is_family = isinstance(family, type) and issubclass(family, Family) and not family.__abstractmethods__
    if not (is_family and hasattr(family, "presets") and hasattr(family, "schedulers")):
        needed = "`presets`, `schedulers` and `model_class`"
        raise UserError(f"{PLACE} is {name}, which is not a subclass of anialign.Family with {needed}.")
    return family()


def recognise(settings: GeneratorSettings, files: Sequence[Path]) -> tuple[str, Preset]:
    """Return the family's name and the preset. `files` are the transformers that the user brings by themselves."""
    families = {name: load_family(name) for name in ([settings.family] if settings.family else FAMILIES)}
    model = (settings.pipeline or _preset_of_file(families, files[0])) if files else settings.model
    for name, family in families.items():
        for key, preset in family.presets.items():
            if model in (key, preset.pipeline):
                is_guessed = files and settings.pipeline != key
                return name, family.preset_by_name(preset, files[0]) if is_guessed else preset
    if Path(model).is_dir() or (model.count("/") == 1 and not model.startswith(("/", "."))):
        name, preset = _preset_of_folder(families, model_folder(model, ("*.safetensors",)))
        preset = families[name].preset_by_name(preset, files[0] if files else Path(model))
        return name, replace(preset, pipeline=model)
    presets = ", ".join(key for family in families.values() for key in family.presets)
    raise UserError(f"generator: {model!r} is not a folder, a hub id or a preset ({presets}).")


def _preset_of_file(families: Mapping[str, Family], file: Path) -> str:
    for family in families.values():
        if preset := family.preset_of_file(file):
            return preset
    readers = " or ".join(name for name, family in families.items() if family.takes_single_files) or "known"
    raise UserError(
        f"{file}: not a {readers} transformer. Other families need a diffusers folder; a LoRA, generator.loras."
    )


def _preset_of_folder(families: Mapping[str, Family], folder: Path) -> tuple[str, Preset]:
    index, transformer = read_config(folder, "model_index.json"), read_config(folder, "transformer/config.json")
    if transformer.get("quantization_config"):
        raise UserError(f"{folder}: its transformer is quantised. {UNQUANTISED}")
    for name, family in families.items():
        if preset := family.preset_of_folder(folder, index, transformer):
            for file in folder.glob("*/*.safetensors"):
                tensor_shapes(file)
            return name, _sized(preset, transformer)
    raise UserError(
        f"{folder}: a {index.get('_class_name')}, which is no image-to-video model of {' or '.join(families)}. "
        f"Another architecture needs a plug-in in {PLACE}."
    )


def _sized(preset: Preset, transformer: Mapping[str, int]) -> Preset:
    """Return the preset with the folder's own size, where that is much smaller than the released model's."""
    width = transformer.get("num_attention_heads", 0) * transformer.get("attention_head_dim", 0)
    layers = transformer.get("num_layers", 0)
    estimate = 12 * layers * width**2
    return (
        replace(preset, parameters=estimate, width=width, layers=layers)
        if 0 < estimate < preset.parameters / 2
        else preset
    )
