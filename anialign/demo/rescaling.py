"""Copies a small generator with its attention rescaled. The copy samples alike, but a LoRA learns at another rate."""

import shutil
from pathlib import Path

from safetensors.torch import load_file, save_file


def rescale(model: Path, out: Path, factor: float) -> None:
    """Queries and keys are normalised afterwards, and the output projection undoes the factor on the values."""
    shutil.copytree(model, out)
    [file] = out.glob("transformer/*.safetensors")
    tensors = {name: tensor.float() for name, tensor in load_file(file).items()}
    for name, tensor in tensors.items():
        if name.split(".")[-2:-1] in (["to_q"], ["to_k"], ["to_v"]):
            tensor *= factor
        elif name.endswith("to_out.0.weight"):
            tensor /= factor
    save_file(tensors, file, {"format": "pt"})
