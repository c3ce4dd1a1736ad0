"""One network's weights as they lie on disk: memory-mapped, under any tool's names, and perhaps in scaled fp8."""

import math
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import Tensor

from anialign.errors import UserError
from anialign.io.cache import cache_folder, remembered_digest
from anialign.io.files import atomic_write, digest, write_json
from anialign.io.progress import say
from anialign.models.generators.checkpoint_files import SCALED_FP8, WEIGHT_SCALE, weight_files

PREFIX = re.compile(r"^(model\.)?diffusion_model\.")
# ComfyUI's copy of the tokenizer, and a layer that diffusers once saved but never used.
NO_WEIGHTS = re.compile(r"spiece_model|norm_added_q")
SHARD_BYTES = 2e9
# A process may cast this share of the weights for itself, such as the few that stay in fp32.
MOST_PRIVATE = 0.02


class StoredWeights:
    def __init__(self, place: Path, skeleton: Any, other_names: Callable[[str], Iterable[str]]) -> None:
        """Match the tensors to those of `skeleton`, by the names that it has for them or by `other_names`."""
        self.skeleton, self.files = skeleton, weight_files(place)
        tensors = {PREFIX.sub("", name): tensor for file in self.files for name, tensor in load_file(file).items()}
        scales = {WEIGHT_SCALE.sub(".weight", name): tensors[name] for name in filter(WEIGHT_SCALE.search, tensors)}
        self.tensors, self._scales, used = {}, {}, set()
        for name, wanted in skeleton.state_dict().items():
            stored = next((other for other in (name, *other_names(name)) if other in tensors), None)
            if stored is None:
                raise UserError(f"{place}: it lacks weights of a {type(skeleton).__name__}, such as {name}.")
            if tensors[stored].shape != wanted.shape:
                raise UserError(
                    f"{place}: its {stored} is {list(tensors[stored].shape)}, where the pipeline needs "
                    f"{list(wanted.shape)}. It belongs to another model."
                )
            self.tensors[name], self._scales[name] = tensors[stored], scales.get(stored)
            used.add(stored)
        self.unused = sorted(
            name for name in tensors.keys() - used if not (SCALED_FP8.search(name) or NO_WEIGHTS.search(name))
        )

    def read(self, name: str, dtype: torch.dtype, rows: slice = slice(None)) -> Tensor:
        """Return a weight's values, which stay memory-mapped unless they need a cast or a scale."""
        weight, scale = self.tensors[name], self._scales[name]
        if not (weight.ndim and weight.is_floating_point()):
            return weight
        if scale is None:
            return weight[rows].to(dtype)
        factors = scale.float().view(-1, *[1] * (weight.ndim - 1)).expand_as(weight)
        return (weight[rows].float() * factors[rows]).to(dtype)

    def types(self, dtype: torch.dtype) -> dict[str, torch.dtype]:
        """Return each weight's type in a network of that type."""
        # transformers keeps its modules of that name in fp32 only for fp16.
        exact = set() if hasattr(self.skeleton, "base_model") else set(self.skeleton._keep_in_fp32_modules or ())
        return {name: torch.float32 if exact & set(name.split(".")) else dtype for name in self.tensors}

    def state_dict(self, dtype: torch.dtype) -> dict[str, Tensor]:
        return {name: self.read(name, own) for name, own in self.types(dtype).items()}

    def need_casting(self, dtype: torch.dtype) -> bool:
        types, sizes = self.types(dtype), {name: tensor.numel() for name, tensor in self.tensors.items()}
        cast = [name for name in sizes if self.tensors[name].dtype != types[name] or self._scales[name] is not None]
        return sum(map(sizes.__getitem__, cast)) > MOST_PRIVATE * sum(sizes.values())


def cast_copy(weights: StoredWeights, dtype: torch.dtype, config: dict[str, Any]) -> Path:
    """Return a diffusers folder in the cache that holds the weights in that type.

    Every process maps it, and so a machine holds the weights once. Cast in memory, each would have its own copy.
    """
    types = weights.types(dtype)
    key = digest(list(map(remembered_digest, weights.files)), {name: str(own) for name, own in types.items()}, config)
    folder = cache_folder() / "weights" / key
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    # One lock for all models, so that whatever lies here half-written is a dead process's.
    with FileLock(folder.parent / "lock"):
        if not folder.is_dir():
            for abandoned in folder.parent.glob(".partial-*"):
                shutil.rmtree(abandoned)
            with atomic_write(folder) as partial:
                _write_shards(weights, types, partial)
                write_json(partial / "config.json", config)
    return folder


def _write_shards(weights: StoredWeights, types: dict[str, torch.dtype], folder: Path) -> None:
    shard_of, size, source = {}, 0, weights.files[0]
    for name, tensor in weights.tensors.items():
        shard_of[name] = f"shard-{math.floor(size / SHARD_BYTES):03}.safetensors"
        size += tensor.numel() * types[name].itemsize
    if size > (free := shutil.disk_usage(folder.parent).free):
        raise UserError(
            f"{folder.parent}: a cast copy of {source} needs {size / 1e9:.0f} GB, and {free / 1e9:.0f} GB are free. "
            "Free some, or set ANIALIGN_CACHE to a folder on a larger disk."
        )
    say(f"Casting {source} once, into {size / 1e9:.1f} GB under {folder.parent}, for all processes to share.")
    folder.mkdir()
    for shard in dict.fromkeys(shard_of.values()):
        tensors = {name: weights.read(name, types[name]) for name in shard_of if shard_of[name] == shard}
        save_file(tensors, folder / shard, {"format": "pt"})
    index = {"metadata": {"total_size": size}, "weight_map": shard_of}
    write_json(folder / "diffusion_pytorch_model.safetensors.index.json", index)
