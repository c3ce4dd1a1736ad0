"""CogVideoX and CogVideoX 1.5, and the demo's `cel-tiny`: their presets, and how their folders are recognised."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from anialign.models.generators.base import Config, Family, Preset, Sampler, Shortcuts, Tuning
from anialign.models.generators.checkpoint_files import read_config
from anialign.models.generators.shapes import Limits

if TYPE_CHECKING:
    from anialign.models.generators.cogvideox.model import CogVideoX

CEL_TINY = Path(__file__).parent / "cel-tiny"
PRESETS = {
    "cel-tiny": Preset(
        str(CEL_TINY),
        Sampler(64, 64, 9, fps=8, steps=10, guidance=3.0, scheduler="dpm"),
        # Adapting the values too gave more drift and less gain on the validation prompts.
        Tuning(rank=32, targets=("to_q", "to_k")),
        Limits.fixed(64, 64, 9),
        parameters=2e6,
        width=128,
        layers=6,
        pixels_per_token=64,
        # No previews: scoring one costs more than all of a clip's passes.
        shortcuts=Shortcuts(steps=4, guided_share=0.5, least_noise=0.8),
    ),
    "cogvideox-5b": Preset(
        "THUDM/CogVideoX-5b-I2V",
        Sampler(720, 480, 49, fps=8, steps=50, guidance=6.0, scheduler="dpm", dynamic_guidance=True),
        Tuning(),
        # At any other length, diffusers silently replaces the learned position table.
        Limits.fixed(720, 480, 49),
        parameters=5.6e9,
        width=3072,
        layers=42,
    ),
    "cogvideox1.5-5b": Preset(
        "THUDM/CogVideoX1.5-5B-I2V",
        Sampler(1360, 768, 81, fps=16, steps=50, guidance=6.0, scheduler="dpm", dynamic_guidance=True),
        Tuning(),
        Limits(short_side=range(768, 769), long_side=range(768, 1361, 16), frames=range(17, 162, 16)),
        parameters=5.6e9,
        width=3072,
        layers=42,
        pixels_per_token=512,
    ),
}


class CogVideoXFamily(Family):
    presets = PRESETS
    schedulers = ("dpm", "ddim")
    comfyui_node = "the CogVideoXWrapper's LoRA node"

    def model_class(self) -> type[CogVideoX]:
        from anialign.models.generators.cogvideox.model import CogVideoX

        return CogVideoX

    def preset_of_folder(self, folder: Path, index: Config, transformer: Config) -> Preset | None:
        takes_image = transformer.get("in_channels") != transformer.get("out_channels")
        if transformer.get("_class_name") != "CogVideoXTransformer3DModel" or not takes_image:
            return None
        vae = read_config(folder, "vae/config.json")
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
