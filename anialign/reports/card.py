"""A model card goes with each exported adapter."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anialign.io.files import file_digest
from anialign.models.generators.base import EXPERTS, Sampler
from anialign.models.generators.spec import GeneratorSpec

ENOUGH_KEPT = 0.95
APART = {
    "diffusers": "Do not call `fuse_lora`, or export with `--format merged-bf16`.",
    "comfyui": "ComfyUI merges a LoRA as it loads it, so give it the model that `--format merged-bf16` writes.",
    "merged": "Load it in fp32, or export with `--format merged-bf16`.",
}


def model_card(
    generator: GeneratorSpec, adapter: Mapping[str, Any], form: str, files: Sequence[str], kept: Mapping[str, float]
) -> str:
    """Return the card. `kept` has the share of the adapter that rounding to each type leaves, where it was measured."""
    sampler, pipeline, is_merged = generator.sampler, generator.preset.pipeline, form.startswith("merged")
    # Only names: a card travels, and this machine's paths should not.
    base = Path(pipeline).name if Path(pipeline).is_dir() else pipeline
    replaced = {part: _name(place) for part, place in generator.local.items()}
    if generator.preset.transformers:
        repository, folders = generator.preset.transformers
        replaced = {part: f"{repository}/{folder}" for part, folder in zip(EXPERTS, folders, strict=False)} | replaced
    data = f"{adapter['pairs']} pairs" if adapter["pairs"] else "its own samples"
    folded = f" A strength of {adapter['strength']:g} is folded in." if adapter.get("strength", 1) != 1 else ""
    idle = f" The {adapter['untrained_expert']}." if adapter.get("untrained_expert") else ""
    lines = [
        f"# {adapter['objective'].upper()} adapter for {base}",
        "",
        f"Trained with anialign for {adapter['steps']} steps on {data}, in round {adapter['round']}.{folded}{idle}",
        "",
        f"- Base: `{base}`" + "".join(f", with the {part} `{name}`" for part, name in replaced.items()),
        *_sampler_lines(sampler),
        *(
            f"- {'Merged in' if is_merged else 'Needs the'} LoRA `{Path(lora.file).name}` at strength "
            f"{lora.strength:g} (expert: {lora.expert}; SHA-256 {file_digest(Path(lora.file))}…)"
            for lora in sampler.loras
        ),
        "",
    ]
    if is_merged:
        lines += ["This folder is a whole pipeline. Load it as you would the base."]
    elif form == "comfyui":
        node = generator.family.comfyui_node
        placement = ", each on the expert in its name" if len(files) > 1 else ""
        lines += [f"Load {' and '.join(f'`{file}`' for file in files)} with {node} at strength 1{placement}."]
    else:
        second = ('adapter_name="anialign_low", load_into_transformer_2=True',)
        calls = zip(files, ('adapter_name="anialign"', *second), strict=False)
        lines += [
            "```python",
            *(f'pipeline.load_lora_weights(folder, weight_name="{f}", {c})' for f, c in calls),
            "```",
        ]
        if sampler.loras:
            lines += ["", "Load the other LoRAs too, and name them all in `pipeline.set_adapters`."]
    return "\n".join([*lines, "", rounding_advice(form, kept)]) + "\n"


def rounding_advice(form: str, kept: Mapping[str, float]) -> str:
    """Return what 16-bit weights leave of the adapter, and how to load it if that is too little."""
    if form == "merged-bf16":
        return "The weights were rounded to bf16 stochastically, which keeps the adapter's change to them on average."
    if not kept:
        return f"Merging into bf16 weights can round much of an adapter away; how much was not measured. {APART[form]}"
    shares = ", and ".join(f"{name} keeps {share:.0%}" for name, share in kept.items())
    finding = f"Of the adapter's change to the weights, merging into {shares}."
    if kept["bf16"] >= ENOUGH_KEPT:
        return finding
    in_fp16 = form == "comfyui" and kept.get("fp16", 0) >= ENOUGH_KEPT
    return f"{finding} {'ComfyUI merges a LoRA as it loads it, so run the model in fp16.' if in_fp16 else APART[form]}"


def _sampler_lines(sampler: Sampler) -> list[str]:
    guidance = f"{'dynamic ' * sampler.dynamic_guidance}guidance {sampler.guidance:g}"
    shift = f", shift {sampler.shift:g}" if sampler.shift else ""
    negative = f"`{sampler.negative_prompt}`" if sampler.negative_prompt else "empty"
    return [
        f"- Tuned at {sampler.width}×{sampler.height}, {sampler.frames} frames at {sampler.fps} fps",
        f"- Sampler: {sampler.steps} {sampler.scheduler} steps, {guidance}{shift}",
        f"- Negative prompt: {negative if sampler.guidance > 1 else 'none, as there is no guidance'}",
        *([f"- Prompts end with: `{sampler.prompt_suffix}`"] if sampler.prompt_suffix else []),
    ]


def _name(place: Path) -> str:
    """Return a file's name, with its folder's where all the vendor's files have that name."""
    return f"{place.parent.name}/{place.name}" if place.stem == "diffusion_pytorch_model" else place.name
