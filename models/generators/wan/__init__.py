"""Wan 2.1 and 2.2: their presets, how their folders and files are recognised, and the vendor's layer names."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from anialign.errors import UserError
from anialign.models.generators.base import Config, Family, Preset, Sampler, Tuning
from anialign.models.generators.checkpoint_files import read_config, tensor_shapes
from anialign.models.generators.shapes import Limits

if TYPE_CHECKING:
    from anialign.models.generators.wan.model import Wan

_WAN_480P = Preset(
    "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
    Sampler(832, 480, 81, fps=16, steps=50, guidance=5.0, scheduler="unipc", shift=3.0),
    Tuning(rank=32),
    Limits.up_to(16, 16 * 1024, 4, 4093),
    parameters=16.4e9,
    width=5120,
    layers=40,
)
PRESETS = {
    "wan2.1-14b": _WAN_480P,
    "wan2.1-14b-720p": replace(
        _WAN_480P,
        pipeline="Wan-AI/Wan2.1-I2V-14B-720P-Diffusers",
        sampler=replace(_WAN_480P.sampler, width=1280, height=720, shift=5.0),
    ),
    "wan2.2-a14b": replace(
        _WAN_480P,
        pipeline="Wan-AI/Wan2.2-I2V-A14B-Diffusers",
        sampler=replace(_WAN_480P.sampler, steps=40, guidance=3.5, shift=5.0),
        parameters=14.3e9,
        experts=2,
    ),
    "wan2.2-5b": Preset(
        "Wan-AI/Wan2.2-TI2V-5B-Diffusers",
        Sampler(1280, 704, 121, fps=24, steps=50, guidance=5.0, scheduler="unipc", shift=5.0),
        Tuning(rank=32),
        Limits.up_to(32, 32 * 1024, 4, 4093),
        parameters=5e9,
        width=3072,
        layers=30,
        pixels_per_token=1024,
    ),
}
# From diffusers' names for the layers to the vendor's, which ComfyUI uses.
VENDOR_NAMES = {
    "transformer.": "diffusion_model.",
    "attn1.": "self_attn.",
    "attn2.": "cross_attn.",
    "to_q.": "q.",
    "to_k.": "k.",
    "to_v.": "v.",
    "to_out.0.": "o.",
}


class WanFamily(Family):
    presets = PRESETS
    schedulers = ("unipc", "euler")
    tuned_projections = 8
    takes_single_files = True
    comfyui_node = "LoraLoaderModelOnly"

    def model_class(self) -> type["Wan"]:
        from anialign.models.generators.wan.model import Wan

        return Wan

    def preset_of_folder(self, folder: Path, index: Config, transformer: Config) -> Preset | None:
        takes_image = transformer.get("in_channels") != transformer.get("out_channels") or index.get("expand_timesteps")
        needs_last_frame = transformer.get("pos_embed_seq_len")
        if transformer.get("_class_name") != "WanTransformer3DModel" or not takes_image or needs_last_frame:
            return None
        vae = read_config(folder, "vae/config.json")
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
        sampling = {
            "width": width,
            "height": height,
            "frames": min(preset.sampler.frames, limits.frames[-1]),
            "shift": shift,
        }
        return replace(
            preset, sampler=replace(preset.sampler, scheduler="euler" if euler else "unipc", **sampling), limits=limits
        )

    def preset_of_file(self, file: Path) -> str | None:
        shapes = {name.removeprefix("model.diffusion_model."): shape for name, shape in tensor_shapes(file).items()}
        if "patch_embedding.weight" not in shapes:
            return None
        if any("img_emb" in name or "image_embedder" in name for name in shapes):
            return "wan2.1-14b-720p" if "720" in file.name else "wan2.1-14b"
        name = {36: "wan2.2-a14b", 48: "wan2.2-5b"}.get(shapes["patch_embedding.weight"][1])
        if name is None:
            raise UserError(f"{file}: a Wan model that takes no start image, or of a kind that anialign does not know.")
        return name

    def check_sampler(self, sampler: Sampler) -> None:
        if sampler.dynamic_guidance:
            raise UserError("dynamic_guidance is CogVideoX's, and Wan has none. Set it to false.")

    def comfyui_key(self, key: str) -> str:
        for ours, theirs in VENDOR_NAMES.items():
            key = key.replace(ours, theirs, 1)
        return key
