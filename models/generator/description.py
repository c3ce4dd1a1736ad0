"""The user's generator as its settings name it. Everything here is known, or refused, before any weights load."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from anialign.cache import folder_digest, remembered_digest
from anialign.errors import UserError
from anialign.files import digest
from anialign.formats import read_manifest
from anialign.models.generator.presets import PRESETS, SCHEDULERS, Sampler, Shortcuts, Tuning
from anialign.models.generator.recognition import preset_of_file, preset_of_folder, tensor_shapes
from anialign.models.hub import SUFFIXES, model_folder
from anialign.params import anchored
from anialign.settings import Compute, FinetuneSettings, GenerateSettings, GeneratorSettings, Lora, Sampling
from anialign.workspace import is_workspace

ADAPTER_FILES = ("pytorch_lora_weights.safetensors", "low_noise_lora_weights.safetensors")
"""One for each expert. The first has the name that diffusers looks for."""
WEIGHT_SUFFIXES = (".bin", ".ckpt", ".gguf", ".pt", ".pth", ".safetensors")


class Description:
    def __init__(self, settings: GeneratorSettings, compute: Compute | None = None) -> None:
        self.settings, self.compute = settings, compute or Compute()
        self.files = self._single_files()
        name = (settings.pipeline or preset_of_file(self.files[0])) if self.files else settings.model
        name = next((key for key, preset in PRESETS.items() if preset.pipeline == name), name)
        if name in PRESETS:
            self.preset = PRESETS[name]
        elif Path(name).is_dir() or (name.count("/") == 1 and not name.startswith(("/", "."))):
            self.preset = replace(preset_of_folder(model_folder(name, ("*.safetensors",))), pipeline=name)
        else:
            raise UserError(f"generator: {name!r} is not a folder, a hub id or a preset ({', '.join(PRESETS)}).")
        if self.files and (self.preset.family != "wan" or len(self.files) != self.preset.experts):
            raise UserError(
                f"{self.files[0]}: {name} does not take {len(self.files)} Wan file(s). For Wan2.2 A14B, "
                "generator.model is the high-noise file and generator.low_noise_model the other."
            )
        self.sampler = self._changed(self.preset.sampler, settings)
        self.preset.limits.check((self.sampler.width, self.sampler.height), self.sampler.frames, settings.model)

    @classmethod
    def behind(cls, adapter: Path) -> Self:
        """The generator that an adapter was trained on."""
        base = _trained(adapter)["base"]
        # A file under `data/` is named from its workspace, which may be this one or the one that it was in.
        home = Path(base.get("workspace") or ".")
        return cls(
            GeneratorSettings(**(base["generator"] if is_workspace() else anchored(base["generator"], home, Path())))
        )

    @property
    def record(self) -> dict[str, Any]:
        """What an adapter's manifest says of its base."""
        generator = self.settings.model_dump(exclude={"start_adapter"})
        record = {"generator": generator, "digest": self.digest, "loras": digest(lora_digests(self.sampler.loras))}
        named = [*self.files, Path(self.preset.pipeline), *(Path(lora.file) for lora in self.sampler.loras)]
        return record | (
            {"workspace": str(Path.cwd())} if any(p.exists() and not p.is_absolute() for p in named) else {}
        )

    def rendering(self, changes: Sampling) -> Sampler:
        return self._changed(self.sampler, changes)

    @property
    def measured_shortcuts(self) -> Shortcuts | None:
        return self.preset.shortcuts if self.sampler == self.preset.sampler else None

    def shortcuts(self, settings: GenerateSettings, calibrated: Shortcuts | None = None) -> Shortcuts:
        """What the user has set, and for the rest what has been measured."""
        measured = (calibrated or self.measured_shortcuts) if settings.shortcuts else None
        given = settings.model_dump(exclude_none=True, include=set(Shortcuts.__dataclass_fields__))
        shortcuts = replace(measured or Shortcuts(), **given)
        if shortcuts.preview >= (steps := shortcuts.sampler(self.sampler).steps):
            raise UserError(f"generate.preview is {shortcuts.preview}, but a candidate has {steps} steps. Lower it.")
        return shortcuts

    def tuning(self, settings: FinetuneSettings, shortcuts: Shortcuts) -> Tuning:
        changes = settings.model_dump(exclude_none=True, include=set(Tuning.__dataclass_fields__))
        return replace(replace(self.preset.tuning, least_noise=shortcuts.least_noise), **changes)

    def adapter(self, folder: Path) -> tuple[Lora, ...]:
        """An adapter that was trained on this generator, as a LoRA for each expert."""
        base = _trained(folder)["base"]
        if base["digest"] != self.digest:
            raise UserError(f"{folder}: it was trained on other weights than those now in {self.settings.model}.")
        if base["loras"] != self.record["loras"]:
            raise UserError(f"{folder}: it was trained under other LoRAs than those now in generator.loras.")
        return adapter_loras(folder)

    @cached_property
    def start(self) -> tuple[Lora, ...]:
        """The adapter of the round before, if there was one."""
        return self.adapter(Path(self.settings.start_adapter)) if self.settings.start_adapter else ()

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.preset.pipeline, self._replaced)

    @cached_property
    def digest(self) -> str:
        pipeline = folder_digest(self.folder, SUFFIXES, self._replaced)
        return digest(pipeline, *map(remembered_digest, self.files)) if self.files else pipeline

    @property
    def _replaced(self) -> tuple[str, ...]:
        return ("transformer*/*.safetensors", "transformer*/*.index.json") if self.files else ()

    def _single_files(self) -> list[Path]:
        model, second = Path(self.settings.model), self.settings.low_noise_model
        if model.suffix not in WEIGHT_SUFFIXES or model.is_dir():
            if second or self.settings.pipeline:
                raise UserError("generator.low_noise_model and generator.pipeline need a file in generator.model.")
            return []
        files = [model, Path(second)] if second else [model]
        for file in files:
            tensor_shapes(file)
        if "low" in model.stem.lower() and "high" in files[-1].stem.lower():
            raise UserError(f"{model}: by their names, generator.model and generator.low_noise_model are swapped.")
        return files

    def _changed(self, sampler: Sampler, settings: Sampling) -> Sampler:
        changes: dict[str, Any] = settings.model_dump(exclude_none=True, include=set(Sampler.__dataclass_fields__))
        changes["loras"] = (*sampler.loras, *settings.loras)
        changed = replace(sampler, **changes)
        family, allowed = self.preset.family, SCHEDULERS[self.preset.family]
        if changed.scheduler not in allowed:
            raise UserError(f"scheduler is {changed.scheduler}, but {family} models take {' or '.join(allowed)}.")
        if changed.dynamic_guidance and family == "wan":
            raise UserError("dynamic_guidance is CogVideoX's, and Wan has none. Set it to false.")
        if settings.shift and sampler.shift is None:
            raise UserError(f"shift is set, but {family} models have none. Leave it empty.")
        for lora in settings.loras:
            if any("dora_scale" in name or "magnitude_vector" in name for name in tensor_shapes(Path(lora.file))):
                raise UserError(f"{lora.file}: a DoRA, which diffusers would load without its magnitudes.")
            if lora.expert != "both" and self.preset.experts == 1:
                raise UserError(f"{lora.file}: expert is {lora.expert}, but {self.settings.model} has one transformer.")
        return changed


def adapter_loras(folder: Path) -> tuple[Lora, ...]:
    _trained(folder)
    high, low = (str(folder / name) for name in ADAPTER_FILES)
    return (Lora(file=high, expert="high"), Lora(file=low, expert="low")) if Path(low).exists() else (Lora(file=high),)


def adapter_content(folder: Path) -> str:
    """Names what an adapter does: its weights, and the model and LoRAs under them."""
    base = _trained(folder)["base"]
    return digest(lora_digests(adapter_loras(folder)), base["digest"], base["loras"])


def lora_digests(loras: tuple[Lora, ...]) -> list[tuple[str, float, str]]:
    return [(remembered_digest(Path(lora.file)), lora.strength, lora.expert) for lora in loras]


def _trained(folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder, "adapter")
    if manifest["empty_because"]:
        raise UserError(f"{folder}: it holds no adapter; {manifest['empty_because']}.")
    return manifest
