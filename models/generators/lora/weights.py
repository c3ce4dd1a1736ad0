"""A LoRA file's tensors, each matched to the weight of the transformer that it changes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from anialign.config.settings import Lora
from anialign.errors import UserError
from anialign.io.progress import say
from anialign.models.generators.lora.layouts import PEFT_CONFIG, LoraLayout
from anialign.models.generators.parts import Parts

# What follows a layer's name in that of the weight which a tensor changes. A `.diff` may also name a weight in full.
ENDINGS = {
    "down": (".weight",),
    "up_bias": (".bias",),
    "diff": (".weight", ""),
    "diff_b": (".bias",),
    "diff_m": (".modulation", ".scale_shift_table"),
}
_say_once = cache(say)


@dataclass(frozen=True)
class LowRank:
    down: Tensor
    up: Tensor
    scale: float

    def product(self, rows: slice = slice(None)) -> Tensor:
        return self.scale * self.up[rows].flatten(1).float() @ self.down.flatten(1).float()


class LoraWeights:
    def __init__(self, lora: Lora, parts: Parts) -> None:
        """Read the LoRA at its strength. Refuse it unless all of it fits the transformer, whose weights stay unread."""
        self.low_rank: dict[str, LowRank] = {}
        """The pairs of matrices for linear layers, by the name of the weight."""
        self.diffs: dict[str, Tensor] = {}
        """What is added to any other weight, or to the same."""
        self._layout = layout = LoraLayout(Path(lora.file))
        tensors, shapes = load_file(lora.file), {name: own.shape for name, own in parts.skeleton().named_parameters()}
        if damaged := next((key for key, tensor in tensors.items() if not tensor.float().isfinite().all()), None):
            raise UserError(f"{lora.file}: {damaged} holds NaN or infinity. Use an earlier checkpoint of it.")
        for (layer, role), name in self._targets(parts, list(shapes)).items():
            keys, scale = layout.layers[layer], lora.strength
            if role in ("down", "up_bias"):
                scale *= tensors[keys["alpha"]].item() / layout.rank(layer) if "alpha" in keys else layout.scales[layer]
            tensor, shape = tensors[keys[role]], shapes[name]
            if role != "down":
                self._check(keys[role], list(tensor.squeeze().shape), [size for size in shape if size != 1])
                self._add(name, scale * tensor.float().view(shape))
                continue
            pair, rank = LowRank(tensor, tensors[keys["up"]], scale), layout.rank(layer)
            self._check(keys["down"], [rank, tensor[0].numel()], [rank, shape[1:].numel()])
            self._check(keys["up"], [*pair.up.shape[:1], pair.up.shape[1:].numel()], [shape[0], rank])
            if len(shape) == tensor.ndim == pair.up.ndim == 2 and name not in self.low_rank:
                self.low_rank[name] = pair
            else:
                self._add(name, pair.product().view(shape))
        if layout.lacks_peft_config:
            _say_once(
                f"{lora.file}: peft keeps alpha in {PEFT_CONFIG}, and none lies beside it. It is taken as the rank."
            )

    @property
    def names(self) -> set[str]:
        """The names of the weights that it changes."""
        return self.low_rank.keys() | self.diffs.keys()

    def added_to(self, name: str, weight: Tensor, rows: slice = slice(None)) -> Tensor:
        """Return a weight with the LoRA merged in, in fp32. `weight` holds only the `rows`."""
        weight = weight.to(torch.float32)
        if name in self.low_rank:
            weight = weight + self.low_rank[name].product(rows)
        return weight + self.diffs[name][rows] if name in self.diffs else weight

    def _targets(self, parts: Parts, names: list[str]) -> dict[tuple[str, str], str]:
        """Return the name of the weight that each layer's tensor of each role changes."""
        config, file = parts.config("transformer"), self._layout.file
        # kohya writes an underscore for each dot, so names are compared in that form.
        known = {
            other.replace(".", "_"): name
            for name in names
            for other in (name, *parts.family.other_names("transformer", config, name))
        }
        targets, strangers = {}, []
        for layer, keys in self._layout.layers.items():
            for role in (role for role in ENDINGS if role in keys):
                spellings = ((layer + ending).replace(".", "_") for ending in ENDINGS[role])
                if name := next(filter(None, map(known.get, spellings)), None):
                    targets[layer, role] = name
                else:
                    strangers.append(keys[role])
        spare = parts.family.spare_lora_layers(config)
        unknown = [key for key in strangers if not any(word in key for word in spare)]
        if unknown or not targets:
            share = "only some layers" if targets else "no layer"
            raise UserError(
                f"{file}: it matches {share} of the model, which has no weight for {(unknown or strangers)[0]}. "
                "Was it made for another?"
            )
        if strangers:
            _say_once(
                f"{file}: {len(strangers)} tensors, such as {strangers[0]}, are for an input that this model lacks."
            )
        return targets

    def _check(self, key: str, found: list[int], wanted: list[int]) -> None:
        if found != wanted:
            raise UserError(
                f"{self._layout.file}: {key} is {found}, where this model needs {wanted}. "
                "It was made for a model of another size or kind."
            )

    def _add(self, name: str, diff: Tensor) -> None:
        self.diffs[name] = self.diffs[name] + diff if name in self.diffs else diff
