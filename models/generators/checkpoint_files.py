"""Reads a checkpoint's configs and tensor headers, without loading any weights."""

import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from anialign.errors import UserError
from anialign.io.files import read_json

# Loaders skip these, and so read every weight at the wrong scale without a word.
SCALES = re.compile(r"scaled_fp8|scale_weight|weight_scale|scale_input|comfy_quant|absmax|quant_state|qweight")
UNQUANTISED = "Use the bf16 or fp16 weights; generator.fp8=true then saves the memory."


def read_config(folder: Path, name: str) -> dict[str, Any]:
    try:
        return read_json(folder / name)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder}: it has no readable {name}, so it is not a diffusers pipeline folder.") from error


def tensor_shapes(file: Path) -> dict[str, list[int]]:
    """Return each tensor's shape by its name, and refuse weights that would not be read correctly."""
    if not file.is_file():
        raise UserError(f"{file}: no such file.")
    if file.suffix != ".safetensors":
        raise UserError(f"{file}: only .safetensors weights are read. Pickles can run code, and GGUF is quantised.")
    try:
        with safe_open(file, "np") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
            for name, tensor in slices.items():
                if SCALES.search(name) or (name.endswith(".weight") and "F" not in tensor.get_dtype()):
                    raise UserError(f"{file}: its weights are scaled fp8 or quantised (it has {name}). {UNQUANTISED}")
            return {name: tensor.get_shape() for name, tensor in slices.items()}
    except SafetensorError as error:
        raise UserError(f"{file}: it is cut short, or not a safetensors file ({error}).") from error
