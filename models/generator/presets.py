"""Each generator's own defaults for sampling and tuning."""

from dataclasses import dataclass, replace
from pathlib import Path

from anialign.models.generator.shapes import Limits
from anialign.settings import Lora


@dataclass(frozen=True)
class Sampler:
    """What `settings.GeneratorSettings` describes, with nothing left open."""

    width: int
    height: int
    frames: int
    fps: int
    steps: int
    guidance: float
    scheduler: str
    dynamic_guidance: bool = False
    shift: float | None = None
    negative_prompt: str = ""
    loras: tuple[Lora, ...] = ()
    fit: str = "bucket"
    guided_share: float = 1.0
    """Of the steps, counted from the first. The rest cost one pass, not two."""

    @property
    def guided_steps(self) -> int:
        return round(self.guided_share * self.steps) if self.guidance > 1 else 0

    @property
    def passes(self) -> int:
        return self.passes_in(self.steps)

    def passes_in(self, steps: int) -> int:
        """Of the transformer, in the first so many steps."""
        return steps + min(steps, self.guided_steps)


@dataclass(frozen=True)
class Shortcuts:
    """What may be left out of the paper's recipe. `settings` describes each; the defaults leave out nothing."""

    steps: int | None = None
    guided_share: float = 1.0
    preview: int = 0
    least_noise: float = 0

    def sampler(self, ordinary: Sampler) -> Sampler:
        """For candidates, which are only ever trained on."""
        return replace(ordinary, steps=self.steps or ordinary.steps, guided_share=self.guided_share)

    def group_passes(self, ordinary: Sampler, count: int) -> int:
        sampler = self.sampler(ordinary)
        spared = (count - 2) * (sampler.passes - sampler.passes_in(self.preview)) if self.preview else 0
        return count * sampler.passes - spared


@dataclass(frozen=True)
class Tuning:
    beta: float
    # The paper trains all weights, so these are usual values for a LoRA.
    learning_rate: float = 1e-5
    steps: int = 1000
    pairs_per_step: int = 4
    rank: int = 64
    validations: int = 4
    least_noise: float = 0
    targets: tuple[str, ...] = ("to_q", "to_k", "to_v", "to_out.0")


@dataclass(frozen=True)
class Preset:
    pipeline: str
    family: str
    sampler: Sampler
    tuning: Tuning
    limits: Limits
    parameters: float
    """Of one transformer."""
    width: int
    layers: int
    pixels_per_token: int = 256
    """In one latent frame."""
    experts: int = 1
    shortcuts: Shortcuts | None = None
    """Measured on these very weights with this sampler, which then need no calibration."""

    @property
    def small(self) -> bool:
        """Several clips go through a small model at once, and it needs no tricks to fit."""
        return self.parameters < 1e8

    @property
    def batch(self) -> int:
        return 8 if self.small else 1


CEL_TINY = Path(__file__).parent / "cel-tiny"
_WAN_480P = Preset(
    "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
    "wan",
    Sampler(832, 480, 81, fps=16, steps=50, guidance=5.0, scheduler="unipc", shift=3.0),
    Tuning(beta=2000, rank=32),
    Limits.up_to(16, 16 * 1024, 4, 4093),
    parameters=16.4e9,
    width=5120,
    layers=40,
)
PRESETS = {
    "cel-tiny": Preset(
        str(CEL_TINY),
        "cogvideox",
        Sampler(64, 64, 9, fps=8, steps=10, guidance=3.0, scheduler="dpm"),
        # Adapting the values too gave more drift and less gain on the validation prompts.
        Tuning(beta=200, learning_rate=1.25e-3, steps=32, rank=32, validations=1, targets=("to_q", "to_k")),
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
        "cogvideox",
        Sampler(720, 480, 49, fps=8, steps=50, guidance=6.0, scheduler="dpm", dynamic_guidance=True),
        Tuning(beta=5000),
        # At any other length, diffusers silently replaces the learned position table.
        Limits.fixed(720, 480, 49),
        parameters=5.6e9,
        width=3072,
        layers=42,
    ),
    "cogvideox1.5-5b": Preset(
        "THUDM/CogVideoX1.5-5B-I2V",
        "cogvideox",
        Sampler(1360, 768, 81, fps=16, steps=50, guidance=6.0, scheduler="dpm", dynamic_guidance=True),
        Tuning(beta=5000),
        Limits(short_side=range(768, 769), long_side=range(768, 1361, 16), frames=range(17, 162, 16)),
        parameters=5.6e9,
        width=3072,
        layers=42,
        pixels_per_token=512,
    ),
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
        "wan",
        Sampler(1280, 704, 121, fps=24, steps=50, guidance=5.0, scheduler="unipc", shift=5.0),
        Tuning(beta=2000, rank=32),
        Limits.up_to(32, 32 * 1024, 4, 4093),
        parameters=5e9,
        width=3072,
        layers=30,
        pixels_per_token=1024,
    ),
}
SCHEDULERS = {"cogvideox": ("dpm", "ddim"), "wan": ("unipc", "euler")}
