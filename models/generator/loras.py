"""Frozen LoRAs on a generator: the user's own, and adapters that have been trained."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import set_peft_model_state_dict
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from anialign.errors import UserError
from anialign.models.generator.family import Generator
from anialign.settings import Lora

PREFIX = "transformer."
CLIP_LAYERS = ("add_k_proj", "add_v_proj", "image_embedder")
SIDES = ("high", "low")


def wear(generator: Generator, loras: Sequence[Lora]) -> list[str]:
    """Replaces whichever LoRAs are on, and returns the names of these."""
    names = [f"frozen_{number}" for number in range(len(loras))]
    for side, expert in zip(SIDES, generator.experts, strict=False):
        dress(generator, expert, side, loras)
    activate(generator, names)
    return names


def dress(generator: Generator, expert: Any, side: str, loras: Sequence[Lora]) -> list[str]:
    """Loads those of the LoRAs that are for this expert, and returns their names."""
    if getattr(expert, "peft_config", None):
        expert.unload_lora()
    own = {f"frozen_{number}": lora for number, lora in enumerate(loras) if lora.expert in ("both", side)}
    for name, lora in own.items():
        _load(generator, expert, name, lora)
    return list(own)


def check_layers(expert: Any, keys: Collection[str], file: str | Path) -> None:
    """Loaders only log the tensors that they cannot place, and then sample the base model."""
    layers = {PREFIX + key for key, _ in expert.named_modules()}
    placed = sum(key.partition(".lora")[0] in layers for key in keys)
    if placed < max(len(keys), 1):
        share = "only some layers" if placed else "no layer"
        raise UserError(f"{file}: it matches {share} of the model. Was it made for another?")


def activate(generator: Generator, names: Sequence[str]) -> None:
    """Only these take effect. All are left frozen."""
    for layer in (layer for expert in generator.experts for layer in _lora_layers(expert)):
        layer.set_adapter(list(names), inference_mode=True)


def settle(generator: Generator, expert: Any, name: str) -> dict[str, Tensor]:
    """A new LoRA's weights, by their names in a file. peft leaves them like the base's: maybe in fp8, or offloaded."""
    weights = {key.replace(f".{name}.", "."): weight for key, weight in expert.named_parameters() if f".{name}." in key}
    for weight in weights.values():
        weight.data = weight.data.to(generator.device, generator.dtype)
    return weights


@contextmanager
def several_loras_meant() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Already found a `peft_config`")
        yield


def check_loras(generator: Generator, loras: Sequence[Lora]) -> None:
    """With no weights loaded."""
    for lora in loras:
        _read(generator, generator.parts.skeleton(), lora.file)


def _read(generator: Generator, expert: Any, file: str) -> tuple[dict[str, Tensor], Any]:
    """Tensors under diffusers' names, whichever trainer wrote them, and the file's metadata."""
    path = Path(file)
    try:
        tensors, metadata = generator.lora_loader.lora_state_dict(
            str(path.parent), weight_name=path.name, use_safetensors=True, return_lora_metadata=True
        )
    except (KeyError, OSError, ValueError) as error:
        raise UserError(f"{file}: it cannot be read as a LoRA for this model ({str(error)[:200]}).") from error
    if not generator.config.get("image_dim"):
        # Speed-up LoRAs for Wan2.2 come from Wan2.1's, and still carry its layers for CLIP's features.
        tensors = {key: value for key, value in tensors.items() if not any(name in key for name in CLIP_LAYERS)}
    check_layers(expert, tensors, file)
    return tensors, metadata


def _load(generator: Generator, expert: Any, name: str, lora: Lora) -> None:
    tensors, metadata = _read(generator, expert, lora.file)
    try:
        with several_loras_meant():
            expert.load_lora_adapter(dict(tensors), adapter_name=name, metadata=metadata)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{lora.file}: it does not fit the model ({' '.join(str(error).split())[:300]}).") from error
    settle(generator, expert, name)
    if generator.fp8:
        set_peft_model_state_dict(expert, {key.removeprefix(PREFIX): value for key, value in tensors.items()}, name)
    for layer in _lora_layers(expert):
        layer.set_scale(name, lora.strength)


def _lora_layers(expert: Any) -> Iterator[Any]:
    return (module for module in expert.modules() if isinstance(module, BaseTunerLayer))
