"""Frozen LoRAs on a generator: the user's own, and adapters that have been trained."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import set_peft_model_state_dict
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor

from anialign.config.settings import Lora
from anialign.errors import UserError
from anialign.models.generators.model import GeneratorModel

PREFIX = "transformer."
SIDES = ("high", "low")


def set_loras(model: GeneratorModel, loras: Sequence[Lora]) -> list[str]:
    """Load these LoRAs in place of any that are on, and return their names."""
    names = [f"frozen_{number}" for number in range(len(loras))]
    for side, expert in zip(SIDES, model.experts, strict=False):
        load_loras(model, expert, side, loras)
    activate(model, names)
    return names


def load_loras(model: GeneratorModel, expert: Any, side: str, loras: Sequence[Lora]) -> list[str]:
    """Load those of the LoRAs that are for this expert, and return their names."""
    if getattr(expert, "peft_config", None):
        expert.unload_lora()
    named = {f"frozen_{number}": lora for number, lora in enumerate(loras) if lora.expert in ("both", side)}
    for name, lora in named.items():
        _load(model, expert, name, lora)
    return list(named)


def check_layers(expert: Any, keys: Collection[str], file: str | Path) -> None:
    """Refuse a LoRA with tensors that match no layer. Loaders only log those, and then sample the base model."""
    layers = {PREFIX + key for key, _ in expert.named_modules()}
    placed = sum(key.partition(".lora")[0] in layers for key in keys)
    if placed < max(len(keys), 1):
        share = "only some layers" if placed else "no layer"
        raise UserError(f"{file}: it matches {share} of the model. Was it made for another?")


def activate(model: GeneratorModel, names: Sequence[str]) -> None:
    """Let only the named LoRAs take effect, and leave all of them frozen."""
    for layer in (layer for expert in model.experts for layer in _lora_layers(expert)):
        layer.set_adapter(list(names), inference_mode=True)


def cast_lora(model: GeneratorModel, expert: Any, name: str) -> dict[str, Tensor]:
    """Move and cast a new LoRA, which peft may leave offloaded or in fp8. Return its weights by their file keys."""
    weights = {key.replace(f".{name}.", "."): weight for key, weight in expert.named_parameters() if f".{name}." in key}
    for weight in weights.values():
        weight.data = weight.data.to(model.device, model.dtype)
    return weights


@contextmanager
def several_loras_meant() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Already found a `peft_config`")
        yield


def check_loras(model: GeneratorModel, loras: Sequence[Lora]) -> None:
    """Refuse any LoRA that does not fit the model, without loading the model's weights."""
    for lora in loras:
        _read(model, model.parts.skeleton(), lora.file)


def _read(model: GeneratorModel, expert: Any, file: str) -> tuple[dict[str, Tensor], Any]:
    """Return a LoRA's tensors under diffusers' names, whichever trainer wrote them, and its metadata."""
    path = Path(file)
    try:
        tensors, metadata = model.lora_loader.lora_state_dict(
            str(path.parent), weight_name=path.name, use_safetensors=True, return_lora_metadata=True
        )
    except (KeyError, OSError, ValueError) as error:
        raise UserError(f"{file}: it cannot be read as a LoRA for this model ({str(error)[:200]}).") from error
    tensors = model.usable_lora_tensors(tensors)
    check_layers(expert, tensors, file)
    return tensors, metadata


def _load(model: GeneratorModel, expert: Any, name: str, lora: Lora) -> None:
    tensors, metadata = _read(model, expert, lora.file)
    try:
        with several_loras_meant():
            expert.load_lora_adapter(dict(tensors), adapter_name=name, metadata=metadata)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{lora.file}: it does not fit the model ({' '.join(str(error).split())[:300]}).") from error
    cast_lora(model, expert, name)
    if model.fp8:
        set_peft_model_state_dict(expert, {key.removeprefix(PREFIX): value for key, value in tensors.items()}, name)
    for layer in _lora_layers(expert):
        layer.set_scale(name, lora.strength)


def _lora_layers(expert: Any) -> Iterator[Any]:
    return (module for module in expert.modules() if isinstance(module, BaseTunerLayer))
