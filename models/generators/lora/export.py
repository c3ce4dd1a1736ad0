"""Writes a trained adapter in the forms that other tools load."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from anialign.models.generators.lora.loading import SIDES, check_layers, load_loras
from anialign.models.generators.parts import EXPERTS, Parts
from anialign.models.generators.spec import LazyGenerator, adapter_loras
from anialign.models.hub import SUFFIXES, model_folder


def export(generator: LazyGenerator, adapter: Path, form: str, out: Path) -> list[str]:
    """Write the adapter into the new folder `out`, and return its files' names in the experts' order."""
    out.mkdir()
    if form == "merged":
        _merge(generator, adapter, out)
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
        check_layers(Parts(model_folder(generator.preset.pipeline, ("*.safetensors",))).skeleton(), tensors, file)
        if form == "comfyui":
            tensors = {generator.family.comfyui_key(key): tensor for key, tensor in tensors.items()}
        save_file(tensors, out / name, {"format": "pt"})
    return names


def _merge(generator: LazyGenerator, adapter: Path, out: Path) -> None:
    """Write a whole pipeline with the adapter merged in, and the user's LoRAs too, since it was trained under them."""
    model, loras = generator.model, generator.sampler.loras + generator.adapter(adapter)
    # One expert at a time, off the GPU. Weights stay in fp32: an adapter's changes are about bf16's rounding.
    model.device, model.dtype, model.fp8 = torch.device("cpu"), torch.float32, False
    for part, side in zip(EXPERTS[: generator.preset.experts], SIDES, strict=False):
        expert = model.parts.network(part, torch.float32)
        expert.fuse_lora(adapter_names=load_loras(model, expert, side, loras), safe_fusing=True)
        expert.unload_lora()
        expert.save_pretrained(out / part)
        del expert
    for file in generator.folder.rglob("*"):
        place = file.relative_to(generator.folder)
        if file.suffix in SUFFIXES and place.parts[0] not in EXPERTS:
            (out / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, out / place)
