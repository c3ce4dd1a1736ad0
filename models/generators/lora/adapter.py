"""The LoRA that is being trained. Switching it off gives the reference, with no second copy of the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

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

NAME = "tuned"


class Adapter:
    """A trainable LoRA. The model computes in its own type, and the optimiser holds one fp32 vector per expert."""

    def __init__(self, model: GeneratorModel, tuning: Tuning, seed: int, start: Sequence[Lora] = ()) -> None:
        """Begin as a copy of `start`, which is also the reference, or else as a LoRA that changes nothing."""
        self.model = model
        self._reference = set_loras(model, [*model.sampler.loras, *start])
        self._base = self._reference[: len(model.sampler.loras)]
        torch.manual_seed(seed)
        self._weights, self.vectors = [], []
        for number, expert in enumerate(model.experts):
            # Alpha equals the rank, which is what a file without metadata means to every loader.
            config = LoraConfig(r=tuning.rank, lora_alpha=tuning.rank, target_modules=list(tuning.targets))
            with several_loras_meant():
                expert.add_adapter(config, NAME)
            weights = cast_lora(model, expert, NAME)
            values = _read(Path(start[number].file), weights) if start else weights.values()
            self._weights.append(weights)
            self.vectors.append(torch.nn.Parameter(_joined(list(values)).to(model.device)))
            if model.sharded:
                shard(expert, getattr(expert, model.blocks_name), model.device)
        self.apply()
        self._switch_on()

    @torch.no_grad()
    def apply(self) -> None:
        """Copy the vectors' values into the model."""
        for expert, weights in enumerate(self._weights):
            torch._foreach_copy_(list(weights.values()), list(self._pieces(expert).values()))

    def gradient(self, value: Tensor, expert: int) -> Tensor:
        """Return the gradient of `value` with respect to that expert's vector."""
        weights = list(self._weights[expert].values())
        value.backward()
        gradient = _joined([torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights])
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

    def save(self, files: Sequence[Path]) -> None:
        for expert, file in enumerate(files[: len(self.vectors)]):
            tensors = {PREFIX + key: piece.detach().cpu().clone() for key, piece in self._pieces(expert).items()}
            save_file(tensors, file, {"format": "pt"})

    def _switch_on(self) -> None:
        activate(self.model, [*self._base, NAME])
        for weight in (weight for weights in self._weights for weight in weights.values()):
            weight.requires_grad_(True)

    def _pieces(self, expert: int) -> dict[str, Tensor]:
        weights = self._weights[expert]
        pieces = self.vectors[expert].split([weight.numel() for weight in weights.values()])
        return {key: piece.view_as(weight) for (key, weight), piece in zip(weights.items(), pieces, strict=True)}


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).float()


def _read(file: Path, weights: dict[str, Tensor]) -> list[Tensor]:
    stored = {key.removeprefix(PREFIX): tensor for key, tensor in load_file(file).items()}
    if {key: tensor.shape for key, tensor in stored.items()} != {key: weight.shape for key, weight in weights.items()}:
        raise UserError(f"{file}: it has another rank than finetune.rank. Keep the rank from one round to the next.")
    return [stored[key] for key in weights]
