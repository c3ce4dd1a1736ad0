"""Wan 2.1, Wan 2.2 and AniSora: their presets, and how their folders and files are recognised."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from anialign.errors import UserError
from anialign.models.generators.base import Config, Family, Preset, Sampler, Tuning
from anialign.models.generators.checkpoint_files import network_shapes, read_config
from anialign.models.generators.shapes import Limits
from anialign.models.generators.wan.names import vendor_name

if TYPE_CHECKING:
    from anialign.models.generators.wan.model import Wan

# The vendor's `sample_neg_prompt`. It steers away from still frames, subtitles and deformed limbs.
NEGATIVE_PROMPT = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质量，"
    "JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的，形态畸形的肢体，"
    "手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"
)
CAMERA_SHAKE, CUTS = "镜头晃动，", "镜头切换，"
_SAMPLER = Sampler(
    832, 480, 81, 16, steps=40, guidance=5.0, scheduler="unipc", shift=5.0, negative_prompt=NEGATIVE_PROMPT
)
_WAN_480P = Preset(
    "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
    replace(_SAMPLER, shift=3.0, negative_prompt=CAMERA_SHAKE + NEGATIVE_PROMPT),
    Tuning(rank=32),
    Limits.up_to(16, 16 * 1024, 4, 4093),
    parameters=16.4e9,
    width=5120,
    layers=40,
    first_release={"negative_prompt": "", "steps": 50},
)
_A14B = replace(
    _WAN_480P,
    pipeline="Wan-AI/Wan2.2-I2V-A14B-Diffusers",
    sampler=replace(_SAMPLER, guidance=3.5),
    parameters=14.3e9,
    experts=2,
    last_frame="optional",
    first_release={"negative_prompt": ""},
)
_FROM_TEXT = replace(
    _WAN_480P,
    pipeline="Wan-AI/Wan2.1-T2V-14B-Diffusers",
    sampler=replace(_SAMPLER, width=1280, height=720, steps=50),
    parameters=14.3e9,
    first_frame="never",
    first_release={},
)
# diffusers' conversion of A14B has this shift in its scheduler's config, and not the vendor's.
CONVERTED_A14B_SHIFT = 3.0
ANISORA_SAMPLING: Config = {
    "width": 1280,
    "height": 720,
    "steps": 8,
    "guidance": 1.0,
    "prompt_suffix": "aesthetic score: 5.5. motion score: 4.0. There is no text in the video.",
}
ANISORA_NAME = re.compile(r"anisora.*v?3[._]2|anisora.?v?32|v3\.2/high_noise_model", re.IGNORECASE)
PRESETS = {
    "wan2.1-14b": _WAN_480P,
    "wan2.1-14b-720p": replace(
        _WAN_480P,
        pipeline="Wan-AI/Wan2.1-I2V-14B-720P-Diffusers",
        sampler=replace(_WAN_480P.sampler, width=1280, height=720, shift=5.0),
    ),
    "wan2.1-flf2v": replace(
        _WAN_480P,
        pipeline="Wan-AI/Wan2.1-FLF2V-14B-720P-diffusers",
        sampler=replace(_FROM_TEXT.sampler, shift=16.0, negative_prompt=CUTS + CAMERA_SHAKE + NEGATIVE_PROMPT),
        last_frame="required",
        first_release={},
    ),
    "wan2.1-t2v-14b": _FROM_TEXT,
    "wan2.1-t2v-1.3b": replace(
        _FROM_TEXT,
        pipeline="Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
        sampler=replace(_SAMPLER, steps=50),
        parameters=1.4e9,
        width=1536,
        layers=30,
    ),
    "wan2.2-a14b": _A14B,
    "wan2.2-t2v-a14b": replace(
        _FROM_TEXT,
        pipeline="Wan-AI/Wan2.2-T2V-A14B-Diffusers",
        # The vendor guides the high-noise expert by 4 and the other by 3.
        sampler=replace(_SAMPLER, guidance=3.5, shift=12.0),
        experts=2,
    ),
    "wan2.2-5b": Preset(
        "Wan-AI/Wan2.2-TI2V-5B-Diffusers",
        replace(_SAMPLER, width=1280, height=704, frames=121, fps=24, steps=50),
        Tuning(rank=32),
        Limits.up_to(32, 32 * 1024, 4, 4093),
        parameters=5e9,
        width=3072,
        layers=30,
        pixels_per_token=1024,
        first_frame="optional",
        first_release={"negative_prompt": ""},
    ),
    "anisora-v3.2": replace(
        _A14B,
        sampler=replace(_A14B.sampler, **ANISORA_SAMPLING),
        limits=Limits.up_to(16, 16 * 1024, 8, 4089),
        transformers=("IndexTeam/Index-anisora", ("V3.2/high_noise_model", "V3.2/low_noise_model")),
        first_release={},
    ),
}
CLIP_LAYERS = ("k_img", "v_img", "img_emb", "add_k_proj", "add_v_proj", "norm_added_k", "image_embedder")


class WanFamily(Family):
    presets = PRESETS
    schedulers = ("unipc", "euler")
    tuned_projections = 8
    takes_single_files = True
    comfyui_node = "LoraLoaderModelOnly"

    def model_class(self) -> type[Wan]:
        from anialign.models.generators.wan.model import Wan

        return Wan

    def preset_of_folder(self, folder: Path, index: Config, transformer: Config) -> Preset | None:
        if transformer.get("_class_name") != "WanTransformer3DModel":
            return None
        vae = read_config(folder, "vae/config.json")
        scheduler = read_config(folder, "scheduler/scheduler_config.json")
        euler = "Euler" in scheduler["_class_name"]
        shift = scheduler.get("shift" if euler else "flow_shift", 1.0)
        preset = _nearest_preset(index, transformer, shift)
        if preset.experts == 2 and not euler and shift == CONVERTED_A14B_SHIFT:
            preset, shift = (
                replace(preset, first_release={**preset.first_release, "shift": shift}),
                preset.sampler.shift,
            )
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
        shapes = {name.rpartition("diffusion_model.")[2]: shape for name, shape in network_shapes(file).items()}
        if "patch_embedding.weight" not in shapes:
            return None
        if any(name.endswith(("img_emb.emb_pos", "image_embedder.pos_embed")) for name in shapes):
            return "wan2.1-flf2v"
        if any("img_emb" in name or "image_embedder" in name for name in shapes):
            return "wan2.1-14b-720p" if "720" in file.name else "wan2.1-14b"
        width, channels = shapes["patch_embedding.weight"][:2]
        # Only its name tells an expert of Wan2.2 from Wan2.1's one transformer.
        is_expert = "noise" in "/".join(file.parts[-2:]).lower()
        name = {16: _text_preset(width, is_expert), 36: "wan2.2-a14b", 48: "wan2.2-5b"}.get(channels)
        if name is None or any(key.startswith("vace_") for key in shapes):
            raise UserError(f"{file}: a Wan model of a kind that anialign does not know.")
        return name

    def preset_by_name(self, preset: Preset, model: Path) -> Preset:
        # As far up as in V3.2/high_noise_model/diffusion_pytorch_model.safetensors.
        names = model.absolute().parts[-3 if model.is_file() else -2 :]
        if preset.experts != 2 or preset.first_frame == "never" or not ANISORA_NAME.search("/".join(names)):
            return preset
        width, height = preset.limits.nearest_size((ANISORA_SAMPLING["width"], ANISORA_SAMPLING["height"]))
        sampler = replace(replace(preset.sampler, **ANISORA_SAMPLING), width=width, height=height)
        before = {name: getattr(preset.sampler, name) for name in ANISORA_SAMPLING}
        return replace(preset, sampler=sampler, first_release={**before, **preset.first_release})

    def other_names(self, part: str, config: Config, name: str) -> tuple[str, ...]:
        return *super().other_names(part, config, name), vendor_name(part, config, name)

    def spare_lora_layers(self, config: Config) -> tuple[str, ...]:
        # Speed-up LoRAs for Wan2.2 come from Wan2.1's, and still carry its layers for CLIP's features.
        return () if config.get("image_dim") else CLIP_LAYERS

    def check_sampler(self, sampler: Sampler) -> None:
        if sampler.dynamic_guidance:
            raise UserError("dynamic_guidance is CogVideoX's, and Wan has none. Set it to false.")

    def comfyui_key(self, key: str) -> str:
        return "diffusion_model." + vendor_name("transformer", {}, key.removeprefix("transformer."))


def _nearest_preset(index: Config, transformer: Config, shift: float) -> Preset:
    """Return the released model that takes the same inputs as a diffusers folder."""
    has_experts = index.get("boundary_ratio") is not None
    if index.get("expand_timesteps"):
        return PRESETS["wan2.2-5b"]
    if transformer["in_channels"] == transformer["out_channels"]:
        width = transformer["num_attention_heads"] * transformer["attention_head_dim"]
        return PRESETS[_text_preset(width, has_experts)]
    if transformer.get("pos_embed_seq_len"):
        return PRESETS["wan2.1-flf2v"]
    preset = PRESETS["wan2.2-a14b" if has_experts else "wan2.1-14b-720p" if shift >= 5 else "wan2.1-14b"]
    # Wan2.1 I2V also reads CLIP's features, and has room for those of one picture.
    return replace(preset, last_frame="never" if transformer.get("image_dim") else "optional")


def _text_preset(width: int, has_experts: bool) -> str:
    small = "wan2.1-t2v-1.3b"
    return "wan2.2-t2v-a14b" if has_experts else small if width <= PRESETS[small].width else "wan2.1-t2v-14b"
