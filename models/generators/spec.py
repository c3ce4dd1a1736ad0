"""The user's generator as its settings name it. Everything here is known, or refused, before any weights load."""

import gc
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from anialign import plugins
from anialign.config.params import anchored
from anialign.config.settings import Compute, GenerateSettings, GeneratorSettings, Lora, Sampling, Settings
from anialign.errors import UserError
from anialign.io.cache import folder_digest, remembered_digest
from anialign.io.files import digest
from anialign.io.formats import read_manifest
from anialign.models.algorithms import steps_for
from anialign.models.code_versions import code_version
from anialign.models.devices import Device, resolve_device
from anialign.models.generators import FAMILIES
from anialign.models.generators.base import EXPERTS, Sampler, Shortcuts, Tuning
from anialign.models.generators.checkpoint_files import weight_files
from anialign.models.generators.local_weights import local_weights
from anialign.models.generators.lora.layouts import LoraLayout
from anialign.models.generators.recognition import PLACE, load_family, recognise
from anialign.models.hub import SUFFIXES, model_folder
from anialign.workspace import is_workspace

if TYPE_CHECKING:
    from anialign.models.generators.model import GeneratorModel
    from anialign.models.generators.parts import Parts

# The modules that every family's clips depend on.
SAMPLING_SOURCES = [
    Path(__file__).parent / name
    for name in ("model.py", "parts.py", "stored_weights.py", "lora/layouts.py", "lora/loading.py", "lora/weights.py")
]
ADAPTER_FILES = ("pytorch_lora_weights.safetensors", "low_noise_lora_weights.safetensors")
"""One for each expert. The first has the name that diffusers looks for."""
NOISY_END = 0.6
"""Steered training skips at least this share of the schedule. Distance that is spent there gains less."""
NO_WEIGHTS = ("*.safetensors",)
# An adapter records these only where they are set, so that the first release can open the others.
LATER_SETTINGS = ("family", "vae", "text_encoder", "prompt_suffix")
PRESET_SETTINGS = (Sampler.__dataclass_fields__.keys() & GeneratorSettings.model_fields.keys()) - {"loras", "fit"}
"""The settings that a preset fills in where they are empty."""


class GeneratorSpec:
    """A generator's family, preset, sampler and files."""

    def __init__(self, settings: GeneratorSettings, compute: Compute | None = None, device: Device = None) -> None:
        self.settings, self.compute, self.device = settings, compute or Compute(), device
        self.local = local_weights(settings)
        """The user's file or folder for each part of the pipeline that it replaces."""
        self.files = [file for place in self.local.values() for file in weight_files(place)]
        transformers = [self.local[part] for part in EXPERTS if part in self.local]
        self.family_name, self.preset = recognise(settings, transformers)
        self.family = load_family(self.family_name)
        if transformers and (not self.family.takes_single_files or len(transformers) != self.preset.experts):
            raise UserError(
                f"{transformers[0]}: {self.preset.pipeline} does not take {len(transformers)} single file(s). With "
                "two experts, generator.model is the high-noise file and generator.low_noise_model the other."
            )
        self.sampler = self._changed(self.preset.sampler, settings)
        self.preset.limits.check((self.sampler.width, self.sampler.height), self.sampler.frames, settings.model)

    @classmethod
    def behind(cls, adapter: Path, compute: Compute | None = None, device: Device = None) -> Self:
        """Return the generator that an adapter was trained on, with the sampler that it had then."""
        base = _trained(adapter)["base"]
        # A file under `data/` is named from its workspace, which may be this one or the one that it was in.
        home = Path(base.get("workspace") or ".")
        settings = base["generator"] if is_workspace() else anchored(base["generator"], home, Path())
        generator = cls(GeneratorSettings(**settings), compute, device)
        trained_with = (base.get("sampler") or generator.preset.first_release).items()
        changed = {
            name: value
            for name, value in trained_with
            if settings.get(name) is None and value != getattr(generator.sampler, name)
        }
        return cls(GeneratorSettings(**settings | changed), compute, device) if changed else generator

    @property
    def record(self) -> dict[str, Any]:
        """What an adapter's manifest says of its base."""
        unset = [name for name in LATER_SETTINGS if getattr(self.settings, name) is None]
        generator = self.settings.model_dump(exclude={"start_adapter", *unset})
        record = {
            "generator": generator,
            "sampler": {name: value for name, value in asdict(self.sampler).items() if name in PRESET_SETTINGS},
            "digest": self.digest,
            "loras": digest(lora_digests(self.sampler.loras)),
        }
        named = [*self.files, Path(self.preset.pipeline), *(Path(lora.file) for lora in self.sampler.loras)]
        is_relative = any(path.exists() and not path.is_absolute() for path in named)
        return record | ({"workspace": str(Path.cwd())} if is_relative else {})

    @cached_property
    def fingerprint(self) -> list[str]:
        """The hashes of the code that samples. It is empty for code that samples as the first release did."""
        # Presets reach a clip's name through its sampler, so a built-in family's `__init__.py` does not count.
        inherited = [kind.__module__ for kind in type(self.family).__mro__]
        built_in = [name for name, reference in FAMILIES.items() if reference.partition(":")[0] in inherited]
        files = [*SAMPLING_SOURCES, *(Path(__file__).parent / name / "model.py" for name in built_in)]
        outside = [] if self.family_name in FAMILIES else [plugins.fingerprint(self.family_name, PLACE)]
        # It changes how every prompt is encoded, as code would.
        suffix = [digest(self.sampler.prompt_suffix)] if self.sampler.prompt_suffix else []
        return [*code_version(files), *outside, *suffix]

    def blamed(self, occasion: str) -> AbstractContextManager[None]:
        """Return a context in which an exception counts as the family's, if that is a plug-in."""
        outside = self.family_name not in FAMILIES
        return plugins.blamed(f"The generator family {self.family_name}", occasion) if outside else nullcontext()

    def check_frames(self, prompt: str, first: Path | str | None, last: Path | str | None) -> None:
        """Refuse a prompt whose pictures the model cannot take, or that lacks one which it needs."""
        for image, frame in ((first, "first_frame"), (last, "last_frame")):
            refused, words = "never" if image else "required", frame.replace("_", " ")
            if getattr(self.preset, frame) == refused:
                cause = f"takes no {words}, and {image} is one" if image else f"needs a {words}"
                raise UserError(f"{prompt[:60]!r}: {self.settings.model} {cause}.{_suitable(first, last)}")

    def rendering(self, changes: Sampling) -> Sampler:
        """Return the sampler with the changes that a studio makes for its final renders."""
        return self._changed(self.sampler, changes)

    @property
    def measured_shortcuts(self) -> Shortcuts | None:
        return self.preset.shortcuts if self.sampler == self.preset.sampler else None

    def shortcuts(self, settings: GenerateSettings, calibrated: Shortcuts | None = None) -> Shortcuts:
        """Return the shortcuts that the user has set, with the measured ones for the rest."""
        measured = (calibrated or self.measured_shortcuts) if settings.shortcuts else None
        given = settings.model_dump(exclude_none=True, include=set(Shortcuts.__dataclass_fields__))
        shortcuts = replace(measured or Shortcuts(), **given)
        if shortcuts.preview >= (steps := shortcuts.sampler(self.sampler).steps):
            raise UserError(f"generate.preview is {shortcuts.preview}, but a candidate has {steps} steps. Lower it.")
        return shortcuts

    def tuning(self, settings: Settings, shortcuts: Shortcuts, algorithm: str, examples: int) -> Tuning:
        """Return how the algorithm trains on so many pairs, or prompts for the online one."""
        changes = settings.finetune.model_dump(exclude_none=True, include=set(Tuning.__dataclass_fields__))
        is_steered = settings.generate.shortcuts and "learning_rate" not in changes
        least_noise = max(shortcuts.least_noise, NOISY_END * is_steered)
        tuning = replace(replace(self.preset.tuning, least_noise=least_noise), **changes)
        # A strength would undo part of a rate that the user has chosen.
        strength = tuning.strength or (1.0 if tuning.learning_rate else None)
        return replace(
            tuning, steps=tuning.steps or steps_for(algorithm, examples, tuning.pairs_per_step), strength=strength
        )

    def adapter(self, folder: Path) -> tuple[Lora, ...]:
        """Return an adapter as a LoRA for each expert. Refuse one that was trained on another generator."""
        base = _trained(folder)["base"]
        if base["digest"] != self.digest:
            raise UserError(f"{folder}: it was trained on other weights than those now in {self.settings.model}.")
        # The first release named a LoRA by its file alone.
        if base["loras"] not in (self.record["loras"], digest(list(map(_file_entry, self.sampler.loras)))):
            raise UserError(f"{folder}: it was trained under other LoRAs than those now in generator.loras.")
        return adapter_loras(folder)

    @cached_property
    def start(self) -> tuple[Lora, ...]:
        """The adapter of the round before, if there was one."""
        return self.adapter(Path(self.settings.start_adapter)) if self.settings.start_adapter else ()

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.preset.pipeline, self._not_needed)

    @cached_property
    def digest(self) -> str:
        pipeline = folder_digest(self.folder, SUFFIXES, self._not_needed)
        files = [file for place in self._replaced().values() for file in weight_files(place)]
        return digest(pipeline, *map(remembered_digest, files)) if files else pipeline

    def parts(self, download: bool = True, shared: bool = False) -> Parts:
        """Return the pipeline's parts. Without `download`, weights that are on the hub may be missing."""
        from anialign.models.generators.parts import Parts

        folder = self.folder if download else model_folder(self.preset.pipeline, NO_WEIGHTS)
        return Parts(folder, self.family, self._replaced(() if download else NO_WEIGHTS), shared)

    def check_files(self, sampler: Sampler | None = None) -> None:
        """Refuse any LoRA or single file that does not fit the model. No weights are loaded or downloaded."""
        from anialign.models.generators.lora.weights import LoraWeights

        parts = self.parts(download=False)
        for part in self.local:
            parts.weights(part)
        for lora in (sampler or self.sampler).loras:
            LoraWeights(lora, parts)

    def _replaced(self, without: tuple[str, ...] = ()) -> dict[str, Path]:
        """Return the weights of each part that does not come from the pipeline's folder."""
        if not self.preset.transformers or EXPERTS[0] in self.local:
            return self.local
        repository, folders = self.preset.transformers
        places = (model_folder(repository, without, within=folder) for folder in folders)
        return dict(zip(EXPERTS, places, strict=False)) | self.local

    @property
    def _not_needed(self) -> tuple[str, ...]:
        folders = [part for part in self.local if part not in EXPERTS]
        if self.preset.transformers or EXPERTS[0] in self.local:
            folders.append("transformer*")
        return tuple(f"{folder}/*{suffix}" for folder in folders for suffix in (".safetensors", ".index.json"))

    def _changed(self, sampler: Sampler, settings: Sampling) -> Sampler:
        changes: dict[str, Any] = settings.model_dump(exclude_none=True, include=set(Sampler.__dataclass_fields__))
        changes["loras"] = (*sampler.loras, *settings.loras)
        changed = replace(sampler, **changes)
        family, allowed = self.family_name, self.family.schedulers
        if changed.scheduler not in allowed:
            raise UserError(f"scheduler is {changed.scheduler}, but {family} models take {' or '.join(allowed)}.")
        self.family.check_sampler(changed)
        if settings.shift and sampler.shift is None:
            raise UserError(f"shift is set, but {family} models have none. Leave it empty.")
        for lora in settings.loras:
            # This refuses a file that is no LoRA.
            LoraLayout(Path(lora.file))
            if lora.expert != "both" and self.preset.experts == 1:
                raise UserError(f"{lora.file}: expert is {lora.expert}, but {self.settings.model} has one transformer.")
        return changed


class LazyGenerator(GeneratorSpec):
    """A generator whose code and weights load only when something has to be computed."""

    @cached_property
    def model(self) -> GeneratorModel:
        parts, device = self.parts(shared=not self.preset.small), resolve_device(self.device)
        with self.blamed("when its model was made"):
            return self.family.model_class()(parts, self.preset, self.sampler, self.compute, device, self.settings.fp8)

    def unload(self) -> None:
        if vars(self).pop("model", None):
            import torch

            gc.collect()
            torch.cuda.empty_cache()


def _suitable(first: object, last: object) -> str:
    """Return a sentence that names the built-in presets which take these pictures, if any does."""
    refusals = ["never" if image else "required" for image in (first, last)]
    names = [
        name
        for family in FAMILIES
        for name, preset in load_family(family).presets.items()
        if preset.first_frame != refusals[0] and preset.last_frame != refusals[1]
    ]
    return f" These presets take such a prompt: {', '.join(names)}." if names else ""


def adapter_loras(folder: Path) -> tuple[Lora, ...]:
    _trained(folder)
    high, low = (str(folder / name) for name in ADAPTER_FILES)
    return (Lora(file=high, expert="high"), Lora(file=low, expert="low")) if Path(low).exists() else (Lora(file=high),)


def adapter_content(folder: Path) -> str:
    """Return a hash of what an adapter does: its weights, and the model and LoRAs under them."""
    base = _trained(folder)["base"]
    return digest(lora_digests(adapter_loras(folder)), base["digest"], base["loras"])


def lora_digests(loras: tuple[Lora, ...]) -> list[tuple[Any, ...]]:
    return [(*_file_entry(lora), *LoraLayout(Path(lora.file)).beyond_diffusers) for lora in loras]


def _file_entry(lora: Lora) -> tuple[str, float, str]:
    return remembered_digest(Path(lora.file)), lora.strength, lora.expert


def _trained(folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder, "adapter")
    if manifest["empty_because"]:
        raise UserError(f"{folder}: it holds no adapter; {manifest['empty_because']}.")
    return manifest
