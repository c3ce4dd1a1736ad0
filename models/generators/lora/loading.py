"""Frozen LoRAs on a generator: the user's own, and adapters that have been trained."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor
from torch.nn import Module
from torch.nn.utils import parametrize

from anialign.config.settings import Lora
from anialign.models.generators.base import SIDES
from anialign.models.generators.lora.weights import LoraWeights
from anialign.models.generators.model import GeneratorModel

PREFIX = "transformer."


class Diff(Module):
    """Adds to a weight each time that it is used.

    The weight itself stays as it is. It may be in fp8, offloaded, sharded, or in memory that processes share.
    """

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        # Not a buffer, which fp8 storage would cast.
        self.values = values

    def forward(self, weight: Tensor) -> Tensor:
        return (weight.float() + self.values.to(weight.device)).to(weight.dtype)


def set_loras(model: GeneratorModel, loras: Sequence[Lora]) -> list[str]:
    """Load these LoRAs in place of any that are on, and return their names."""
    named = {f"frozen_{number}": (lora, LoraWeights(lora, model.parts)) for number, lora in enumerate(loras)}
    for side, expert in zip(SIDES, model.experts, strict=False):
        _unload(expert)
        wanted = {name: weights for name, (lora, weights) in named.items() if lora.expert in ("both", side)}
        # First, while the layers still have their own names.
        for weights in wanted.values():
            _load_diffs(model, expert, weights)
        for name, weights in wanted.items():
            if weights.low_rank:
                _load_matrices(model, expert, name, weights)
    activate(model, list(named))
    return list(named)


def activate(model: GeneratorModel, names: Sequence[str]) -> None:
    """Let only the named LoRAs' matrices take effect, and leave all frozen. Diffs stay until the next `set_loras`."""
    for layer in (layer for expert in model.experts for layer in expert.modules()):
        if isinstance(layer, BaseTunerLayer):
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


def _unload(expert: Any) -> None:
    if getattr(expert, "peft_config", None):
        expert.unload_lora()
    for module in list(filter(parametrize.is_parametrized, expert.modules())):
        for name in [name for name, steps in module.parametrizations.items() if isinstance(steps[0], Diff)]:
            parametrize.remove_parametrizations(module, name, leave_parametrized=False)


def _load_diffs(model: GeneratorModel, expert: Any, weights: LoraWeights) -> None:
    for key, values in weights.diffs.items():
        layer, _, name = key.rpartition(".")
        diff = Diff(values.to(model.device))
        parametrize.register_parametrization(expert.get_submodule(layer), name, diff, unsafe=True)


def _load_matrices(model: GeneratorModel, expert: Any, name: str, weights: LoraWeights) -> None:
    pairs = {key.removesuffix(".weight"): pair for key, pair in weights.low_rank.items()}
    tensors = {
        f"{layer}.lora_{side}.weight": matrix
        for layer, pair in pairs.items()
        for side, matrix in (("A", pair.down), ("B", pair.up))
    }
    with several_loras_meant():
        expert.load_lora_adapter(dict(tensors), prefix=None, adapter_name=name)
    # Again, since peft has rounded them to the frozen weights' type, which may be fp8.
    for key, weight in cast_lora(model, expert, name).items():
        weight.data.copy_(tensors[key])
    for layer, pair in pairs.items():
        expert.get_submodule(layer).scaling[name] = pair.scale
