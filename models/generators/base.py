"""What a generator family is to the rest of anialign, and the presets that it offers. Nothing here imports torch."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from anialign.config.settings import Lora
from anialign.models.generators.shapes import Limits

if TYPE_CHECKING:
    from anialign.models.generators.model import GeneratorModel

Takes = Literal["required", "optional", "never"]
Config = dict[str, Any]
EXPERTS = ("transformer", "transformer_2")
SIDES = ("high", "low")
"""The noise that each of two experts serves."""


@dataclass(frozen=True)
class Sampler:
    """How a clip is sampled: the values of `GeneratorSettings`, with those left to the preset filled in.

    A new field needs a default that keeps the clips as they were. Stored clips then keep their names.
    """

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
    """The share of the steps, counted from the first, that use guidance. The rest cost one pass, not two."""
    prompt_suffix: str = ""

    def full_prompt(self, prompt: str) -> str:
        """Return the prompt with each sentence of the suffix that it lacks. One with a colon counts up to there."""
        sentences = re.split(r"(?<=\.)\s+", self.prompt_suffix) if self.prompt_suffix else []
        lacking = [words for words in sentences if words.partition(":")[0].rstrip(".").lower() not in prompt.lower()]
        return " ".join([prompt, *lacking])

    @property
    def guided_steps(self) -> int:
        return round(self.guided_share * self.steps) if self.guidance > 1 else 0

    @property
    def passes(self) -> int:
        return self.passes_in(self.steps)

    def passes_in(self, steps: int) -> int:
        """Return the number of transformer passes in the first `steps` steps."""
        return steps + min(steps, self.guided_steps)


@dataclass(frozen=True)
class Shortcuts:
    """What may be left out of the paper's recipe. `GenerateSettings` describes it. The defaults leave out nothing."""

    steps: int | None = None
    guided_share: float = 1.0
    preview: int = 0
    least_noise: float = 0

    def sampler(self, ordinary: Sampler) -> Sampler:
        """Return the cheaper sampler for candidates, which are only ever trained on."""
        return replace(ordinary, steps=self.steps or ordinary.steps, guided_share=self.guided_share)

    def group_passes(self, ordinary: Sampler, count: int) -> int:
        """Return the number of transformer passes for a group of `count` candidates."""
        sampler = self.sampler(ordinary)
        spared = (count - 2) * (sampler.passes - sampler.passes_in(self.preview)) if self.preview else 0
        return count * sampler.passes - spared


@dataclass(frozen=True)
class Tuning:
    """How an adapter is trained: the values of `FinetuneSettings`, with those left empty filled in.

    Training finds an empty `beta`, `learning_rate` or `strength` for itself.
    """

    beta: float | None = None
    learning_rate: float | None = None
    steps: int = 0
    """`GeneratorSpec.tuning` replaces 0 with a number that follows the data."""
    pairs_per_step: int = 4
    rank: int = 64
    validations: int = 2
    strength: float | None = None
    least_noise: float = 0
    targets: tuple[str, ...] = ("to_q", "to_k", "to_v", "to_out.0")


@dataclass(frozen=True)
class Preset:
    """One released model: where its weights are, its usual settings, its limits and its size."""

    pipeline: str
    sampler: Sampler
    tuning: Tuning
    limits: Limits
    parameters: float
    """The number of weights in one transformer."""
    width: int
    layers: int
    pixels_per_token: int = 256
    """The pixels of a frame that one token of the transformer covers."""
    experts: int = 1
    first_frame: Takes = "required"
    last_frame: Takes = "never"
    shortcuts: Shortcuts | None = None
    """Shortcuts that were measured on these very weights with this sampler, and so need no calibration."""
    transformers: tuple[str, tuple[str, ...]] | None = None
    """A hub id and each expert's folder in it, where the transformers are not those of `pipeline`."""
    first_release: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The sampler's values in the first release, where they were others. Adapters of that time keep them."""

    @property
    def small(self) -> bool:
        """Whether the model takes several clips at once, and fits in memory without tiling or checkpointing."""
        return self.parameters < 1e8

    @property
    def batch(self) -> int:
        return 8 if self.small else 1


class Family(ABC):
    """Everything that is particular to one architecture. Subclass it, and name the subclass in `generator.family`."""

    presets: ClassVar[Mapping[str, Preset]]
    schedulers: ClassVar[tuple[str, ...]]
    tuned_projections: ClassVar[int] = 4
    """The matrices in a block that the usual LoRA adapts. Only the memory estimate uses it."""
    takes_single_files: ClassVar[bool] = False
    comfyui_node: ClassVar[str] = "a LoRA loader"

    @abstractmethod
    def model_class(self) -> type[GeneratorModel]:
        """Return the class that samples and denoises. Import it in here, so that commands start quickly."""

    def preset_of_folder(self, folder: Path, index: Config, transformer: Config) -> Preset | None:
        """Return the preset for a diffusers folder of this family, given two of its configs. None for another's."""
        return None

    def preset_of_file(self, file: Path) -> str | None:
        """Return the name of the preset for a transformer in a file or in shards. None for another family's."""
        return None

    def preset_by_name(self, preset: Preset, model: Path) -> Preset:
        """Return the preset of a fine-tune that only its name tells from its base, or else `preset`."""
        return preset

    def other_names(self, part: str, config: Config, name: str) -> tuple[str, ...]:
        """Return what other tools call a weight of one part of the pipeline, given diffusers' name."""
        # T5 ties the two, and a file holds either.
        tied = ("shared.weight", "encoder.embed_tokens.weight")
        return tied if name in tied else ()

    def spare_lora_layers(self, config: Config) -> tuple[str, ...]:
        """Return words in the names of the layers that a LoRA may have although this transformer does not."""
        return ()

    def check_sampler(self, sampler: Sampler) -> None:  # noqa: B027
        """Raise `UserError` for a sampler that this family cannot run."""

    def comfyui_key(self, key: str) -> str:
        """Return ComfyUI's name for a LoRA tensor, given diffusers' name."""
        return key
