"""Writes a trained adapter in the forms that other tools load."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from anialign.models.generator.description import adapter_loras
from anialign.models.generator.loras import SIDES, check_layers, dress
from anialign.models.generator.parts import EXPERTS, Parts
from anialign.models.generator.source import Source
from anialign.models.hub import SUFFIXES, model_folder

# From diffusers' names for Wan's layers to the vendor's, which ComfyUI uses.
WAN_NAMES = {
    "transformer.": "diffusion_model.",
    "attn1.": "self_attn.",
    "attn2.": "cross_attn.",
    "to_q.": "q.",
    "to_k.": "k.",
    "to_v.": "v.",
    "to_out.0.": "o.",
}


def export(source: Source, adapter: Path, form: str, out: Path) -> list[str]:
    """Returns the names of the adapter's files, in the experts' order."""
    out.mkdir()
    if form == "merged":
        _merge(source, adapter, out)
        return []
    files = [Path(lora.file) for lora in adapter_loras(adapter)]
    if form == "diffusers":
        names = [file.name for file in files]
    else:
        names = (
            ["anialign.safetensors"]
            if len(files) == 1
            else [f"anialign_{s}_noise.safetensors" for s in ("high", "low")]
        )
    for file, name in zip(files, names, strict=True):
        tensors = load_file(file)
        check_layers(Parts(model_folder(source.preset.pipeline, ("*.safetensors",))).skeleton(), tensors, file)
        # ComfyUI's CogVideoX nodes read diffusers' names.
        if form == "comfyui" and source.preset.family == "wan":
            tensors = {_vendor_name(key): tensor for key, tensor in tensors.items()}
        save_file(tensors, out / name, {"format": "pt"})
    return names


def _vendor_name(key: str) -> str:
    for ours, theirs in WAN_NAMES.items():
        key = key.replace(ours, theirs, 1)
    return key


def _merge(source: Source, adapter: Path, out: Path) -> None:
    """The user's own LoRAs go in too: the adapter was trained under them."""
    generator, loras = source.generator, source.sampler.loras + source.adapter(adapter)
    # One expert at a time, off the GPU. Weights stay in fp32: an adapter's changes are about bf16's rounding.
    generator.device, generator.dtype, generator.fp8 = torch.device("cpu"), torch.float32, False
    for part, side in zip(EXPERTS[: source.preset.experts], SIDES, strict=False):
        expert = generator.parts.network(part, torch.float32)
        expert.fuse_lora(adapter_names=dress(generator, expert, side, loras), safe_fusing=True)
        expert.unload_lora()
        expert.save_pretrained(out / part)
        del expert
    for file in source.folder.rglob("*"):
        place = file.relative_to(source.folder)
        if file.suffix in SUFFIXES and place.parts[0] not in EXPERTS:
            (out / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, out / place)
