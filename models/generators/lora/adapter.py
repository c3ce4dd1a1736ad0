"""The LoRA that is being trained. Switching it off gives the reference, with no second copy of the weights."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from safetensors.torch import load_file, save_file
from torch import Tensor

from anialign.config.settings import Lora
from anialign.errors import UserError
from anialign.models.generators.base import Tuning
from anialign.models.generators.lora.loading import PREFIX, activate, cast_lora, set_loras, several_loras_meant
from anialign.models.generators.model import GeneratorModel
from anialign.models.generators.placement import shard

NAME, UP = "tuned", ".lora_B"


class Adapter:
    """A trainable LoRA. The model computes in its own type, and the optimiser holds one fp32 vector per expert."""

    def __init__(self, model: GeneratorModel, tuning: Tuning, seed: int, start: Sequence[Lora] = ()) -> None:
        """Begin as a copy of `start`, which is also the reference, or else as a LoRA that changes nothing."""
        self.model = model
        self._reference = set_loras(model, [*model.sampler.loras, *start])
        self._base = self._reference[: len(model.sampler.loras)]
        torch.manual_seed(seed)
        self._weights, self._units, self.vectors = [], [], []
        for number, expert in enumerate(model.experts):
            # Alpha equals the rank, which is what a file without metadata means to every loader.
            config = LoraConfig(r=tuning.rank, lora_alpha=tuning.rank, target_modules=list(tuning.targets))
            with several_loras_meant():
                expert.add_adapter(config, NAME)
            weights = cast_lora(model, expert, NAME)
            values = _read(Path(start[number].file), weights) if start else weights.values()
            units = [1 if tuning.learning_rate else _unit(expert, key) for key in weights]
            self._weights.append(weights)
            self._units.append(units)
            vector = _joined([value.detach().float() / unit for value, unit in zip(values, units, strict=True)])
            self.vectors.append(torch.nn.Parameter(vector.to(model.device)))
            if model.sharded:
                shard(expert, getattr(expert, model.blocks_name), model.device)
        self._start = [vector.detach().to("cpu", copy=True) for vector in self.vectors] if start else None
        self.apply()
        self._switch_on()

    @torch.no_grad()
    def apply(self, strength: float = 1) -> None:
        """Copy the vectors' values into the model. `strength` scales what this training has changed."""
        for expert, weights in enumerate(self._weights):
            torch._foreach_copy_(list(weights.values()), self._values(expert, strength))

    @contextmanager
    def at(self, strength: float) -> Iterator[None]:
        """Run the block at another strength. The vectors stay as they are."""
        self.apply(strength)
        try:
            yield
        finally:
            self.apply()

    def gradient(self, value: Tensor, expert: int) -> Tensor:
        """Return the gradient of `value` with respect to that expert's vector."""
        weights = list(self._weights[expert].values())
        value.backward()
        parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        gradient = _joined(torch._foreach_mul(parts, self._units[expert]))
        for weight in weights:
            weight.grad = None
        return gradient

    @contextmanager
    def off(self, start_too: bool = False) -> Iterator[None]:
        """Run the block on the reference, with no gradients. `start_too` also drops the last round's adapter."""
        activate(self.model, self._base if start_too else self._reference)
        try:
            with torch.no_grad():
                yield
        finally:
            self._switch_on()

    def save(self, files: Sequence[Path], strength: float = 1) -> None:
        """Write a file for each expert. The strength is folded in, so that every loader takes the files at 1."""
        for expert, file in enumerate(files[: len(self.vectors)]):
            values = zip(self._weights[expert], self._values(expert, strength), strict=True)
            save_file({PREFIX + key: value.cpu().clone() for key, value in values}, file, {"format": "pt"})

    def _switch_on(self) -> None:
        activate(self.model, [*self._base, NAME])
        for weight in (weight for weights in self._weights for weight in weights.values()):
            weight.requires_grad_(True)

    def _values(self, expert: int, strength: float) -> list[Tensor]:
        weights, vector, factors = self._weights[expert], self.vectors[expert].detach(), self._units[expert]
        if self._start and strength != 1:
            vector = self._start[expert].to(vector.device).lerp(vector, strength)
        elif not self._start:
            factors = [unit * strength if UP in key else unit for key, unit in zip(weights, factors, strict=True)]
        pieces = torch._foreach_mul(vector.split([weight.numel() for weight in weights.values()]), factors)
        return [piece.view_as(weight) for piece, weight in zip(pieces, weights.values(), strict=True)]


def _unit(expert: Any, key: str) -> float:
    """Return the size that 1 in the vector stands for.

    It follows the frozen weight, so that one rate changes every layer by the same share, however the layers are
    scaled. A power of two loses no bit on the way back.
    """
    if UP not in key:
        return 1
    frozen = expert.get_submodule(key.partition(UP)[0]).base_layer.weight
    row_length = frozen.detach().float().norm().item() / math.sqrt(len(frozen))
    return 2.0 ** round(math.log2(row_length or 1))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).float()


def _read(file: Path, weights: dict[str, Tensor]) -> list[Tensor]:
    stored = {key.removeprefix(PREFIX): tensor for key, tensor in load_file(file).items()}
    if {key: tensor.shape for key, tensor in stored.items()} != {key: weight.shape for key, weight in weights.items()}:
        raise UserError(f"{file}: it has another rank than finetune.rank. Keep the rank from one round to the next.")
    return [stored[key] for key in weights]
