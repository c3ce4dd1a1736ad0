"""Writes a trained adapter in the forms that other tools load."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from anialign.config.settings import Lora
from anialign.errors import UserError
from anialign.models.generators.base import EXPERTS, SIDES
from anialign.models.generators.lora.rounding import kept_share, merged, stochastic_bf16
from anialign.models.generators.lora.weights import LoraWeights
from anialign.models.generators.parts import Parts
from anialign.models.generators.spec import GeneratorSpec, adapter_loras
from anialign.models.hub import SUFFIXES

MERGED_TYPES = {"merged": torch.float32, "merged-bf16": torch.bfloat16}


def export(generator: GeneratorSpec, adapter: Path, form: str, out: Path) -> list[str]:
    """Write the adapter into the new folder `out`, and return its files' names in the experts' order."""
    out.mkdir()
    if form in MERGED_TYPES:
        _merge(generator, adapter, MERGED_TYPES[form], out)
        return []
    loras, parts = adapter_loras(adapter), generator.parts(download=False)
    if form == "diffusers":
        names = [Path(lora.file).name for lora in loras]
    else:
        names = ["anialign.safetensors"] if len(loras) == 1 else [f"anialign_{s}_noise.safetensors" for s in SIDES]
    for lora, name in zip(loras, names, strict=True):
        # This refuses an adapter that does not fit.
        LoraWeights(lora, parts)
        tensors = load_file(lora.file)
        if form == "comfyui":
            tensors = {generator.family.comfyui_key(key): tensor for key, tensor in tensors.items()}
        save_file(tensors, out / name, {"format": "pt"})
    return names


def kept_by_rounding(generator: GeneratorSpec, adapter: Path, form: str) -> dict[str, float]:
    """Return the share of the adapter that is left in bf16 and in fp16 weights, once a user has it merged into them.

    It is empty where the base's weights are not on this machine, since they are not worth downloading for it.
    """
    parts, names = generator.parts(download=False), EXPERTS[: generator.preset.experts]
    if form == "merged-bf16":
        return {}
    try:
        bases = [parts.weights(part) for part in names]
    except UserError:
        return {}
    experts = [
        (base, _read(generator.sampler.loras, side, parts), LoraWeights(lora, parts))
        for base, side, lora in zip(bases, SIDES, adapter_loras(adapter), strict=False)
    ]
    types = {"bf16": torch.bfloat16, "fp16": torch.float16}
    shares = {name: kept_share(experts, dtype, rounded_first=form != "merged") for name, dtype in types.items()}
    return {name: share for name, share in shares.items() if share is not None}


def _merge(generator: GeneratorSpec, adapter: Path, dtype: torch.dtype, out: Path) -> None:
    """Write a whole pipeline with the adapter merged in, and the user's LoRAs too, since it was trained under them."""
    parts, loras = generator.parts(), generator.sampler.loras + generator.adapter(adapter)
    stream = torch.Generator().manual_seed(0)
    for part, side in zip(EXPERTS[: generator.preset.experts], SIDES, strict=False):
        expert, stored, changes = parts.network(part, dtype), parts.weights(part), _read(loras, side, parts)
        for name, weight in expert.named_parameters():
            if any(name in change.names for change in changes):
                exact = merged(name, stored.read(name, torch.float32), changes)
                weight.data = exact if weight.dtype == torch.float32 else stochastic_bf16(exact, stream)
        expert.save_pretrained(out / part)
        del expert
    for part in parts.replaced.keys() - EXPERTS:
        parts.network(part, torch.float32 if part == "vae" else dtype).save_pretrained(out / part)
    for file in parts.folder.rglob("*"):
        place = file.relative_to(parts.folder)
        if file.suffix in SUFFIXES and place.parts[0] not in (*EXPERTS, *parts.replaced):
            (out / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, out / place)


def _read(loras: Sequence[Lora], side: str, parts: Parts) -> list[LoraWeights]:
    return [LoraWeights(lora, parts) for lora in loras if lora.expert in ("both", side)]
