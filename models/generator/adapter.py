"""LoRA adapters on a generator's transformer, stored as diffusers' `load_lora_weights` reads them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model_state_dict
from torch import Tensor

from anialign.errors import UserError
from anialign.models.generator.cogvideox import CogVideoX
from anialign.models.generator.presets import Tuning

WEIGHTS = "pytorch_lora_weights.safetensors"


def add_adapter(generator: CogVideoX, tuning: Tuning, seed: int) -> list[torch.nn.Parameter]:
    """Adds an adapter that changes nothing yet, and returns its weights, which are fp32 on any base."""
    torch.manual_seed(seed)
    generator.transformer.requires_grad_(False)
    config = LoraConfig(r=tuning.rank, lora_alpha=tuning.rank, target_modules=list(tuning.targets))
    generator.transformer.add_adapter(config)
    weights = [weight for weight in generator.transformer.parameters() if weight.requires_grad]
    for weight in weights:
        weight.data = weight.data.float()
    return weights


@contextmanager
def adapter_off(generator: CogVideoX) -> Iterator[None]:
    """The reference model, without a second copy of the weights."""
    generator.transformer.disable_adapters()
    try:
        with torch.no_grad():
            yield
    finally:
        generator.transformer.enable_adapters()


def save_adapter(generator: CogVideoX, folder: Path) -> None:
    # Alpha equals the rank, which is what a file without metadata reloads as.
    layers: dict[str, Tensor] = get_peft_model_state_dict(generator.transformer)
    generator.pipeline.save_lora_weights(folder, transformer_lora_layers=layers)


def use_adapter(generator: CogVideoX, folder: Path | None) -> None:
    """Replaces whichever adapter is loaded. None leaves the base model."""
    generator.pipeline.unload_lora_weights()
    if folder is not None:
        generator.pipeline.load_lora_weights(folder, weight_name=WEIGHTS)
        if not generator.pipeline.get_active_adapters():
            raise UserError(f"{folder / WEIGHTS}: it matches no layer of the model.")
