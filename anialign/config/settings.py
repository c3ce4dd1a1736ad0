"""Every setting is declared here once, for `params.yaml`, `--set`, the Prefect form and the docs."""

import difflib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic.fields import FieldInfo

from anialign.config.credentials import refuse_credentials
from anialign.config.plugin_options import checked_options
from anialign.errors import UserError


class Section(BaseModel):
    # A refused input may be a key.
    model_config = ConfigDict(
        extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, hide_input_in_errors=True
    )


class RatingsSettings(Section):
    scale: list[float] = Field([1.0, 5.0], min_length=2, max_length=2)
    """The worst and the best rating."""
    simulated: bool = False
    """Whether the ratings were simulated, not given by people. Every report repeats it."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.scale[0] >= self.scale[1]:
            raise ValueError("scale must give the worst rating first, as in [1, 5]")
        return self


class TablesSettings(Section):
    columns: dict[str, str] = {}
    """From a table's own column names to ours, as in `{path_A: left, MQ: motion}`. To `""` leaves a column out."""
    votes: dict[str, Literal["left", "right", "tie", ""]] = {}
    """From a table's own words for votes to ours, as in `{A: left, same: tie}`."""
    media: str | None = None
    """The folder that an imported table's paths start from. Empty: the table's own. With `--set`, it holds once."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


class SplitSettings(Section):
    test: float = Field(0.2, gt=0, lt=0.5)
    """Share of the sources held out for the reports, where the tables have no `split` column."""
    validation: float = Field(0.1, gt=0, lt=0.5)
    """Share of the sources that watch over training."""


class Weights(Section):
    smoothness: float = Field(1.0, ge=0)
    motion: float = Field(1.0, ge=0)
    appeal: float = Field(1.0, ge=0)
    text_consistency: float = Field(1.0, ge=0)
    image_consistency: float = Field(1.0, ge=0)
    character_consistency: float = Field(1.0, ge=0)


class Roles(Section):
    patches: str | None = None
    """A DINOv2 model, for the features of each patch of a frame."""
    image_text: str | None = None
    """A SigLIP model in open_clip's format."""
    video_text: str | None = None
    """An X-CLIP model."""
    detector: str | None = None
    """A GroundingDINO model that finds the characters. Without one, DINOv2 and SigLIP do."""
    segmenter: str | None = None
    """A SAM 2 model that outlines them."""
    identity: str | None = None
    """A BLIP model that compares each masked character with its reference."""


class Plugin(Section):
    use: str = Field(min_length=1)
    options: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _has_sound_options(cls, plugin: Any) -> Any:
        """Check the options before pydantic does, whose errors repeat their input."""
        if not isinstance(plugin, dict):
            return plugin
        return plugin | {"options": checked_options(str(plugin.get("use")), plugin.get("options") or {})}


class RewardPlugin(Plugin):
    weight: float = Field(1.0, ge=0)


class JudgePlugin(Plugin):
    tolerance: float = Field(0.02, ge=0, le=1)


def _written_out(plugins: Any) -> Any:
    """Drop the plug-ins that are set to null, and take a bare reference for `use`."""
    if not isinstance(plugins, dict):
        raise ValueError("give the plug-ins by name, as in {mine: {use: package.module:name}}")
    refuse_credentials(plugins)
    return {name: {"use": plugin} if isinstance(plugin, str) else plugin for name, plugin in plugins.items() if plugin}


class RewardSettings(Section):
    backbones: Literal["small", "standard", "large"] | None = None
    """The reward's preset of pretrained networks. Empty: `standard`, or `small` when a tiny generator is tuned."""
    roles: Roles = Roles()
    """A hub id or folder in place of any of the preset's networks."""
    weights: Weights = Weights()
    """How much each dimension counts in `reward`. Overall answers adjust these, but 0 stays 0."""
    spoiled_copies: int = Field(160, ge=0, le=100_000)
    """The most spoiled and harmlessly changed copies of the rated clips that the heads also train on."""
    probe_clips: int = Field(6, ge=1, le=1000)
    """Rated clips, held-out ones first, whose spoiled copies the trained reward is tried on."""
    plugins: dict[str, RewardPlugin] = {}
    """Rewards by name: `use` (`judge`, `remote` or `module:name`), `options` and `weight` (1). `null` removes one."""

    _plugins = field_validator("plugins", mode="before")(_written_out)

    @model_validator(mode="after")
    def _always_applies(self) -> Self:
        always = self.weights.smoothness, self.weights.motion, self.weights.appeal
        if not sum(always) + sum(plugin.weight for plugin in self.plugins.values()):
            raise ValueError("one of smoothness, motion and appeal must count in weights, as the others can be empty")
        return self


class Lora(Section):
    model_config = ConfigDict(frozen=True)

    file: str
    strength: float = 1.0
    expert: Literal["both", "high", "low"] = "both"


class Sampling(Section):
    steps: int | None = Field(None, ge=1, le=1000)
    """Sampling steps."""
    guidance: float | None = Field(None, ge=1)
    """Guidance scale; 1 turns guidance off."""
    dynamic_guidance: bool | None = None
    """Whether the scale varies from step to step, as in CogVideoX's own sampler."""
    scheduler: str | None = None
    """`dpm` or `ddim` for CogVideoX, `unipc` or `euler` for Wan."""
    shift: float | None = Field(None, gt=0)
    """Wan's shift of the noise schedule."""
    negative_prompt: str | None = None
    """What guidance steers away from."""
    loras: list[Lora] = []
    """Frozen LoRAs, each with `file`, `strength` (1) and `expert` (`both`, `high` or `low`)."""


class GeneratorSettings(Sampling):
    model: str = Field("cel-tiny", min_length=1)
    """A preset, the hub id or folder of a diffusers pipeline, or a Wan transformer's file or vendor's folder."""
    family: str | None = None
    """`cogvideox`, `wan`, or a plug-in as `package.module:name`. Empty: told from the model."""
    low_noise_model: str | None = None
    """The second expert's file or folder, where `model` is the high-noise one of Wan2.2 A14B."""
    pipeline: str | None = None
    """Where `model` is a file: the preset, hub id or folder with its VAE and encoders. Empty: told from the file."""
    vae: str | None = None
    """A safetensors file in place of the pipeline's VAE, such as ComfyUI's."""
    text_encoder: str | None = None
    """A safetensors file in place of the pipeline's text encoder, such as ComfyUI's."""
    prompt_suffix: str | None = None
    """Sentences added to each prompt that lacks them. Only the generator reads them."""
    width: int | None = Field(None, ge=1)
    """In pixels. With `height`, it also sets the area of the other aspect buckets."""
    height: int | None = Field(None, ge=1)
    """In pixels."""
    frames: int | None = Field(None, ge=2)
    """Frames in a clip."""
    fit: Literal["bucket", "crop", "pad"] = "bucket"
    """How a start image gets the model's shape. A model with one fixed size has one bucket."""
    fp8: bool = False
    """Hold the transformer's weights in fp8. It halves their memory, and changes the clips a little."""
    start_adapter: str | None = None
    """An adapter folder to go on from. `anialign run --rounds` sets it."""


class GenerateSettings(Section):
    prompts: int | None = Field(None, ge=1)
    """The most training prompts that are sampled, drawn from all through the table. Empty: all."""
    candidates: int = Field(4, ge=2, le=64)
    """Clips sampled for each training prompt."""
    shortcuts: bool = True
    """Whether the next three and `finetune.least_noise`, where empty, are calibrated. If not, they are the paper's."""
    steps: int | None = Field(None, ge=1, le=1000)
    """Sampling steps for candidates alone."""
    guided_share: float | None = Field(None, ge=0, le=1)
    """The share of a candidate's steps, from the first, that are guided."""
    preview: int | None = Field(None, ge=0)
    """Steps after which a group is scored, and only its best and worst go on. 0 finishes all."""
    renew_choices: bool = False
    """Whether groups whose best and worst an earlier reward chose are previewed again."""

    @property
    def names_a_draft(self) -> bool:
        return self.steps is not None or self.guided_share is not None


class MineSettings(Section):
    min_gap: float = Field(0.02, ge=0, le=1)
    """The least difference in reward between winner and loser."""
    motion_floor: float = Field(0.9, ge=0, le=1)
    """A winner has at least this share of its group's mean acting."""


class FinetuneSettings(Section):
    algorithm: str = Field("gapo", min_length=1)
    """`gapo`, `dpo`, `sft`, `online`, or a plug-in as `package.module:name`. Only its adapter can be promoted."""
    beta: float | None = Field(None, gt=0)
    """How tightly GAPO and DPO hold the model to its reference. Empty: it follows the pairs' margins."""
    learning_rate: float | None = Field(None, gt=0)
    """AdamW's peak learning rate. Empty: it is steered towards a distance from the reference."""
    steps: int | None = Field(None, ge=1)
    """Optimiser steps. Empty: they follow the number of pairs."""
    most_hours: float | None = Field(None, gt=0)
    """Training takes no further step after so long, and keeps the best adapter so far. Empty: no limit."""
    strength: float | None = Field(None, gt=0)
    """Scales the trained adapter. Empty: chosen on the validation prompts, or 1 where `learning_rate` is set."""
    pairs_per_step: int | None = Field(None, ge=1)
    """Pairs in each step, over all devices. Those that do not fit at once are accumulated."""
    rank: int | None = Field(None, ge=1)
    """LoRA rank; alpha equals it."""
    least_noise: float | None = Field(None, ge=0, lt=1)
    """Training skips this share of the schedule, from its clean end. 0 is the paper's uniform timesteps."""
    checkpoint_every: int = Field(25, ge=1)
    """Steps between checkpoints. Drift is measured at each."""
    max_drift: float = Field(2.0, gt=1)
    """Training stops past this drift, and keeps a checkpoint before."""
    validations: int | None = Field(None, ge=0)
    """Checkpoints that are tried on the validation prompts. The best is kept; with 0, the last, at full strength."""
    validation_prompts: int = Field(16, ge=1, le=1000)
    """The most validation prompts that drift is measured and the checkpoint chosen on."""


class Objectives(Section):
    gapo: bool = False
    """Train and evaluate GAPO for comparison, where `finetune.algorithm` is another."""
    dpo: bool = False
    """Train and evaluate plain DPO for comparison."""
    sft: bool = False
    """Train and evaluate SFT on the winners for comparison."""
    online: bool = False
    """Train and evaluate the online algorithm for comparison."""


class VideoScoreSettings(Section):
    model: str | None = None
    """The hub id or folder of a VideoScore model, such as `TIGER-Lab/VideoScore-v1.1`. Empty: it does not run."""
    instruction: str | None = None
    """A file with the instruction that it was trained on. Empty: its model card."""
    frames: int | None = Field(None, ge=1)
    """The most frames that it sees. Empty: 48 for v1.1, and 16 for others."""


class EvaluateSettings(Section):
    prompts: int | None = Field(None, ge=1)
    """The most test prompts that are sampled, drawn from all through the table. Empty: all."""
    samples: int = Field(1, ge=1, le=64)
    """Clips for each test prompt and variant."""
    render: Sampling = Sampling()
    """How the test clips are sampled, where that differs from `generator`. Its LoRAs come on top."""
    min_motion_ratio: float = Field(0.95, ge=0)
    """The share of the baseline's motion that a champion keeps."""
    max_drift: float = Field(2.0, gt=1)
    """The most drift that a champion has."""
    network: str = "timm/resnet18.a1_in1k"
    """The timm model, as a hub id or folder, behind the built-in measures of consistency."""
    vbench: list[str] = []
    """The command that runs VBench's `evaluate_i2v.py` in its own environment. Empty: it does not run."""
    videoscore: VideoScoreSettings = VideoScoreSettings()
    truth: str | None = Field(None, pattern=r"^[\w.]+:\w+$")
    """`module:function` that takes (frames, prompt, image path) and gives true quality. Reported, never used."""
    judges: dict[str, JudgePlugin] = {}
    """Plug-ins that score only the test clips, for the gate: by name, with `use`, `options` and `tolerance` (0.02)."""

    _judges = field_validator("judges", mode="before")(_written_out)


class Compute(Section):
    offload: bool = False
    """Keep the transformer in main memory, and on the GPU only the block that is running."""
    compile: bool = False
    """Compile a full-size transformer's blocks, unless it is held in fp8."""
    cpu: bool = False
    """Let a full-size generator run without a GPU."""
    processes: int | None = Field(None, ge=1, le=256)
    """Processes on each machine that share a GPU stage. Empty: one for each visible GPU."""
    parallelism: Literal["ddp", "fsdp"] = "ddp"
    """In training, each process holds the whole transformer (`ddp`), or a part of each block (`fsdp`)."""
    launcher: list[str] = []
    """The words before a GPU stage's command, such as `[srun, --gpus=4]` or `[sbatch, --wait, --wrap]`."""
    workers: int = Field(1, ge=1, le=256)
    """Prefect workers that share a GPU stage."""
    remote: str | None = None
    """The DVC remote that Prefect workers share with this workspace. Empty: they share its file system."""


class Settings(Section):
    seed: int = Field(0, ge=0)
    """Seeds the candidates, the training and the evaluation clips. The splits do not depend on it."""
    ratings: RatingsSettings = RatingsSettings()
    tables: TablesSettings = TablesSettings()
    split: SplitSettings = SplitSettings()
    reward: RewardSettings = RewardSettings()
    generator: GeneratorSettings = GeneratorSettings()
    generate: GenerateSettings = GenerateSettings()
    mine: MineSettings = MineSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    objectives: Objectives = Objectives()
    evaluate: EvaluateSettings = EvaluateSettings()
    compute: Compute = Compute()

    def changed(self, changes: Mapping[str, Any], place: str = "--set") -> Settings:
        values = self.model_dump()
        merge(values, changes)
        try:
            return Settings.model_validate(values)
        except ValidationError as error:
            raise UserError("\n".join(_explain(place, problem) for problem in error.errors())) from error


def declared(section: type[Section] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield each setting's dotted name and declaration."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from declared(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def merge(into: MutableMapping[str, Any], changes: Mapping[str, Any]) -> None:
    for name, value in changes.items():
        if isinstance(value, Mapping) and isinstance(into.get(name), MutableMapping):
            merge(into[name], value)
        elif name not in into or into[name] != value:
            into[name] = value


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _explain(place: str, problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return f"{place}: {key}: {problem['ctx']['error']}."
    if problem["type"] == "missing":
        return f"{place}: {key} must be set."
    if problem["type"] != "extra_forbidden":
        return f"{place}: {key} is {problem['input']!r}. {problem['msg']}."
    key = next(flatten({key: problem["input"]}), (key,))[0]
    names = [name for name, _ in declared()]
    close = [name for name in names if name.endswith(f".{key}")] or difflib.get_close_matches(key, names, 1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "params.yaml lists them all."
    return f"{place}: there is no setting {key}. {hint}"
