"""Reads a checkpoint's configs and tensor headers, without loading any weights."""

import math
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from anialign.errors import UserError
from anialign.io.files import read_json

# ComfyUI's older and newer name for the factor of an fp8 weight.
WEIGHT_SCALE = re.compile(r"\.(scale_weight|weight_scale)$")
# Loaders skip these, and so read every weight at the wrong scale without a word.
SCALED_FP8 = re.compile(r"(scaled_fp8|scale_weight|weight_scale|scale_input|input_scale|comfy_quant)$")
OTHER_QUANTISATION = re.compile(r"weight_scale_|pre_quant_scale|absmax|quant_state|qweight")
UNQUANTISED = "Use the bf16 or fp16 weights; generator.fp8=true then saves the memory."


def read_config(folder: Path, name: str) -> dict[str, Any]:
    try:
        return read_json(folder / name)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder}: it has no readable {name}, so it is not a diffusers pipeline folder.") from error


def weight_files(place: Path) -> list[Path]:
    """Return the files that hold one network: the file itself, or a folder's shards."""
    if not place.is_dir():
        return [place]
    if not (index := min(place.glob("*.safetensors.index.json"), default=None)):
        if not (files := sorted(place.glob("*.safetensors"))):
            raise UserError(f"{place}: it has no .safetensors weights. Pickles are not read, since they can run code.")
        # The others are then variants, such as fp16.
        return [file for file in files if file.name == "diffusion_pytorch_model.safetensors"] or files
    try:
        files = [place / name for name in sorted(set(read_json(index)["weight_map"].values()))]
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{index}: it is damaged, and lists no shards. Download it again.") from error
    if missing := [file.name for file in files if not file.is_file()]:
        raise UserError(f"{place}: it lacks the shard {missing[0]}, which its index lists. Finish the download.")
    return files


def network_shapes(place: Path) -> dict[str, list[int]]:
    """Return the shapes of a network in a file or in shards, which may be scaled fp8."""
    shapes: dict[str, list[int]] = {}
    for file in weight_files(place):
        more = tensor_shapes(file, scaled_fp8=True)
        if shapes.keys() & more.keys():
            raise UserError(f"{place}: it holds more than one network. Name the file that you mean, such as {file}.")
        shapes |= more
    for name in filter(WEIGHT_SCALE.search, shapes):
        weight = shapes.get(WEIGHT_SCALE.sub(".weight", name))
        if not weight or (math.prod(shapes[name]) != 1 and shapes[name] not in (weight[:1], [weight[0], 1])):
            raise UserError(f"{place}: {name} is not a scale for a whole weight, or one for each row. {UNQUANTISED}")
    return shapes


def tensor_shapes(file: Path, scaled_fp8: bool = False) -> dict[str, list[int]]:
    """Return each tensor's shape by its name. Quantised weights are refused, and scaled fp8 unless it is asked for."""
    if not file.is_file():
        raise UserError(f"{file}: no such file.")
    if file.suffix != ".safetensors":
        raise UserError(f"{file}: only .safetensors weights are read. Pickles can run code, and GGUF is quantised.")
    try:
        with safe_open(file, "np") as tensors:
            slices = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
            for name, tensor in slices.items():
                if OTHER_QUANTISATION.search(name) or (name.endswith(".weight") and "F" not in tensor.get_dtype()):
                    raise UserError(f"{file}: its weights are quantised (it has {name}). {UNQUANTISED}")
                if SCALED_FP8.search(name) and not scaled_fp8:
                    raise UserError(
                        f"{file}: it is scaled fp8 (it has {name}), as only a single file may be. {UNQUANTISED}"
                    )
            return {name: tensor.get_shape() for name, tensor in slices.items()}
    except SafetensorError as error:
        raise UserError(f"{file}: it is cut short, or not a safetensors file ({error}).") from error
