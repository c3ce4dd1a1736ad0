"""A model card goes with each exported adapter."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from anialign.io.files import file_digest
from anialign.models.generators.spec import GeneratorSpec


def model_card(generator: GeneratorSpec, adapter: Mapping[str, Any], form: str, files: Sequence[str]) -> str:
    sampler, pipeline = generator.sampler, generator.preset.pipeline
    # Only names: a card travels, and this machine's paths should not.
    base = Path(pipeline).name if Path(pipeline).is_dir() else pipeline
    data = f"{adapter['pairs']} pairs" if adapter["pairs"] else "its own samples"
    folded = f" A strength of {adapter['strength']:g} is folded in." if adapter.get("strength", 1) != 1 else ""
    idle = f" The {adapter['untrained_expert']}." if adapter.get("untrained_expert") else ""
    lines = [
        f"# {adapter['objective'].upper()} adapter for {base}",
        "",
        f"Trained with anialign for {adapter['steps']} steps on {data}, in round {adapter['round']}.{folded}{idle}",
        "",
        f"- Base: `{base}`" + "".join(f", with the transformer `{file.name}`" for file in generator.files),
        f"- Tuned at {sampler.width}×{sampler.height}, {sampler.frames} frames, for sampling with "
        f"{sampler.steps} {sampler.scheduler} steps at guidance {sampler.guidance:g}",
        *(
            f"- {'Merged in' if form == 'merged' else 'Needs the'} LoRA `{Path(lora.file).name}` at strength "
            f"{lora.strength:g} (expert: {lora.expert}; SHA-256 {file_digest(Path(lora.file))}…)"
            for lora in sampler.loras
        ),
        "",
    ]
    if form == "merged":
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
    return "\n".join(lines) + "\n"
