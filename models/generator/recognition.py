"""Tells which generator a pipeline folder or a weights file holds, from configs and headers alone."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from anialign.errors import UserError
from anialign.files import read_json
from anialign.models.generator.presets import PRESETS, Preset
from anialign.models.generator.shapes import Limits

# Loaders skip these, and so read every weight at the wrong scale without a word.
SCALES = re.compile(r"scaled_fp8|scale_weight|weight_scale|scale_input|comfy_quant|absmax|quant_state|qweight")
UNQUANTISED = "Use the bf16 or fp16 weights; generator.fp8=true then saves the memory."


def read_config(folder: Path, name: str) -> dict[str, Any]:
    try:
        return read_json(folder / name)
    except (OSError, ValueError) as error:
        raise UserError(f"{folder}: it has no readable {name}, so it is not a diffusers pipeline folder.") from error


def tensor_shapes(file: Path) -> dict[str, list[int]]:
    """Refuses weights that would not be read correctly."""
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


def preset_of_file(file: Path) -> str:
    shapes = {name.removeprefix("model.diffusion_model."): shape for name, shape in tensor_shapes(file).items()}
    if "patch_embedding.weight" not in shapes:
        raise UserError(f"{file}: not a Wan transformer. CogVideoX needs a diffusers folder; a LoRA, generator.loras.")
    if any("img_emb" in name or "image_embedder" in name for name in shapes):
        return "wan2.1-14b-720p" if "720" in file.name else "wan2.1-14b"
    name = {36: "wan2.2-a14b", 48: "wan2.2-5b"}.get(shapes["patch_embedding.weight"][1])
    if name is None:
        raise UserError(f"{file}: a Wan model that takes no start image, or of a kind that anialign does not know.")
    return name


def preset_of_folder(folder: Path) -> Preset:
    """The preset of its kind, with whatever the folder's own configs say in place of the preset's."""
    index = read_config(folder, "model_index.json")
    transformer = read_config(folder, "transformer/config.json")
    recognise = {"CogVideoXTransformer3DModel": _cogvideox, "WanTransformer3DModel": _wan}.get(
        transformer.get("_class_name", "")
    )
    takes_image = transformer.get("in_channels") != transformer.get("out_channels") or index.get("expand_timesteps")
    if recognise is None or not takes_image or transformer.get("pos_embed_seq_len"):
        raise UserError(f"{folder}: a {index.get('_class_name')}. anialign tunes CogVideoX and Wan image-to-video.")
    if transformer.get("quantization_config"):
        raise UserError(f"{folder}: its transformer is quantised. {UNQUANTISED}")
    for file in folder.glob("*/*.safetensors"):
        tensor_shapes(file)
    preset = recognise(folder, index, transformer, read_config(folder, "vae/config.json"))
    width = transformer["num_attention_heads"] * transformer["attention_head_dim"]
    estimate = 12 * transformer["num_layers"] * width**2
    own = replace(preset, parameters=estimate, width=width, layers=transformer["num_layers"])
    return own if estimate < preset.parameters / 2 else preset


def _cogvideox(folder: Path, index: dict[str, Any], transformer: dict[str, Any], vae: dict[str, Any]) -> Preset:
    factor = 2 ** (len(vae["block_out_channels"]) - 1)
    width, height = transformer["sample_width"] * factor, transformer["sample_height"] * factor
    frames = transformer["sample_frames"]
    if not transformer.get("patch_size_t"):
        preset = replace(PRESETS["cogvideox-5b"], limits=Limits.fixed(width, height, frames))
    elif min(width, height) < PRESETS["cogvideox1.5-5b"].sampler.width:
        # Too small a rotary table for the released model's sizes.
        limits = Limits.up_to(factor * transformer["patch_size"], min(width, height), 8, frames)
        preset, width, height = replace(PRESETS["cogvideox1.5-5b"], limits=limits), *[min(width, height)] * 2
    else:
        return PRESETS["cogvideox1.5-5b"]
    return replace(preset, sampler=replace(preset.sampler, width=width, height=height, frames=frames))


def _wan(folder: Path, index: dict[str, Any], transformer: dict[str, Any], vae: dict[str, Any]) -> Preset:
    experts = 2 if index.get("boundary_ratio") is not None else 1
    scheduler = read_config(folder, "scheduler/scheduler_config.json")
    euler = "Euler" in scheduler["_class_name"]
    shift = scheduler.get("shift" if euler else "flow_shift", 1.0)
    wan_21 = "wan2.1-14b-720p" if shift >= 5 else "wan2.1-14b"
    preset = PRESETS["wan2.2-5b" if index.get("expand_timesteps") else "wan2.2-a14b" if experts == 2 else wan_21]
    multiple = (vae.get("scale_factor_spatial") or 8) * transformer["patch_size"][1]
    positions = transformer["rope_max_seq_len"]
    limits = Limits.up_to(multiple, multiple * positions, 4, 4 * positions - 3)
    width, height = limits.nearest_size((preset.sampler.width, preset.sampler.height))
    own = {"width": width, "height": height, "frames": min(preset.sampler.frames, limits.frames[-1]), "shift": shift}
    return replace(
        preset, sampler=replace(preset.sampler, scheduler="euler" if euler else "unipc", **own), limits=limits
    )
