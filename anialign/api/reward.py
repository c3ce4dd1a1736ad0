"""Scoring from Python: `Reward.load(ref).score(clips, prompts, images)`."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.config.settings import RewardSettings
from anialign.data.comfyui import stored_prompt
from anialign.errors import BadMedia, PluginError, UserError
from anialign.io.images import read_image
from anialign.models.devices import Device
from anialign.models.evaluation.metrics.catalogue import ARRIVAL
from anialign.models.parallel import batched, thread_map
from anialign.models.rewards.anime.backbones.presets import PRESETS
from anialign.models.rewards.anime.model import NO_IMAGE, NO_PROMPT
from anialign.models.rewards.base import Sample, Take
from anialign.models.rewards.composite import CompositeReward
from anialign.models.rewards.plugin import PluginReward, RewardFunction
from anialign.reports.scores import SIZES
from anialign.workspace.registry import is_uri, registered_folder

File = str | PathLike[str]
Plugins = Mapping[str, str | RewardFunction]
Options = Mapping[str, Mapping[str, Any]]
"""The options of plug-ins, by their names."""


class Reward:
    """Scores clips on the six dimensions, with plug-ins, or both."""

    def __init__(self, model: CompositeReward, device: Device = None) -> None:
        self.model, self.device = model, device

    @classmethod
    def load(cls, ref: File = "standard", characters: File | None = None, device: Device = None) -> Reward:
        """`ref` is a reward folder, an MLflow URI, or a backbone preset (with the default heads).

        `characters` is a folder of reference pictures, in place of any that the reward came with.
        """
        if ref in PRESETS:
            model = CompositeReward.untrained(RewardSettings.model_validate({"backbones": ref}), device)
        elif not (is_uri(ref) or Path(ref).exists()):
            raise UserError(f"{ref}: no such folder, and it is no MLflow URI or preset ({', '.join(PRESETS)}).")
        else:
            model = CompositeReward.from_folder(
                registered_folder(str(ref), "reward") if is_uri(ref) else Path(ref), device
            )
        return cls(model.with_characters(Path(characters)) if characters else model, device)

    @classmethod
    def of(
        cls,
        plugins: Plugins,
        weights: Mapping[str, float] | None = None,
        device: Device = None,
        options: Options | None = None,
    ) -> Reward:
        """Return a reward of plug-ins alone. Each is a function, a class or `package.module:name`, and weighs 1."""
        return cls(CompositeReward(None), device).with_plugins(plugins, weights, options)

    def with_plugins(
        self, plugins: Plugins, weights: Mapping[str, float] | None = None, options: Options | None = None
    ) -> Reward:
        """Return this reward with more plug-ins."""
        if not (isinstance(plugins, Mapping) and plugins and isinstance(weights or {}, Mapping)):
            raise UserError('Give plug-ins and weights by name, as in Reward.of({"mine": function}, {"mine": 2}).')
        weights = dict.fromkeys(plugins, 1.0) | dict(weights or {})
        for name, weight in weights.items():
            if name not in plugins:
                raise UserError(f"weights has {name!r}, which is not among these plug-ins ({', '.join(plugins)}).")
            if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
                raise UserError(f"The weight of {name} is {weight!r}, and must be a number from 0 up.")
        options = options or {}
        if not isinstance(options, Mapping) or options.keys() - plugins.keys():
            raise UserError(f"Give options under the names of these plug-ins ({', '.join(plugins)}).")
        kept = [plugin for plugin in self.model.plugins if plugin.name not in plugins]
        added = [
            PluginReward(name, use, weights[name], self.device, options=options.get(name))
            for name, use in plugins.items()
        ]
        model = CompositeReward(self.model.anime, kept + added)
        if not any(model.weights.values()):
            raise UserError("Every weight is 0, so there would be no reward. Raise one.")
        return Reward(model, self.device)

    def score(
        self,
        clips: File | Sample | Iterable[File | Sample],
        prompts: str | Iterable[str | None] | None = None,
        images: File | Iterable[File | None] | None = None,
        last_images: File | Iterable[File | None] | None = None,
    ) -> pd.DataFrame:
        """Return a row for each clip, in order. A clip is a file or a `Sample`. One prompt or image serves every clip.

        They replace a sample's own. A file with no prompt gets any that ComfyUI stored in it.
        A score that cannot apply is NaN, and `notes` says why.
        A clip that cannot be scored has its cause in `error`, and no reward.
        """
        listed = [clips] if isinstance(clips, str | PathLike | Sample) else list(clips)
        items = list(
            map(
                _item,
                listed,
                _per_clip(prompts, len(listed), "prompts"),
                _per_clip(images, len(listed), "images"),
                _per_clip(last_images, len(listed), "last images"),
                strict=True,
            )
        )
        rows = [
            row for rows in thread_map(self._rows, batched(items, self.model.batch_size), "scoring") for row in rows
        ]
        for row in rows:
            notes = row.get("notes", [])
            # Whoever gave no prompt or no image needs no warning of it.
            for note in (note for note in notes if note not in (NO_PROMPT, NO_IMAGE)):
                warnings.warn(f"{row['clip']}: {note}", stacklevel=2)
            row["notes"] = "; ".join(notes)
        scores = [*self.model.weights, *[ARRIVAL] * any(ARRIVAL in row for row in rows), "reward"]
        table = pd.DataFrame(rows, columns=["clip", *scores, *SIZES, "error", "notes"])
        return table.astype(dict.fromkeys(scores, float) | dict.fromkeys(SIZES, "Int64"))

    def _rows(self, batch: Sequence[Sample | Take]) -> list[dict[str, Any]]:
        try:
            judgements = self.model(batch)
        except (BadMedia, PluginError) as error:
            if len(batch) > 1:
                return [row for item in batch for row in self._rows([item])]
            return [{"clip": batch[0].name, "error": str(error)}]
        return [
            {"clip": item.name, **judgement.scores, **judgement.size, "error": "", "notes": judgement.notes}
            for item, judgement in zip(batch, judgements, strict=True)
        ]


def _item(clip: File | Sample, prompt: str | None, image: File | None, last_image: File | None) -> Sample | Take:
    first, last = (Path(file) if file else None for file in (image, last_image))
    if isinstance(clip, Sample):
        return replace(
            clip,
            prompt=prompt or clip.prompt,
            image=read_image(first) if first else clip.image,
            last_image=read_image(last) if last else clip.last_image,
        )
    if not isinstance(clip, str | PathLike):
        raise UserError(f"A clip is a file's path or anialign.Sample(frames, fps), and not a {type(clip).__name__}.")
    return Take(Path(clip), prompt or stored_prompt(Path(clip)), first, last)


def _per_clip(given: Any, count: int, name: str) -> list[Any]:
    values = [given] * count if given is None or isinstance(given, str | PathLike) else list(given)
    if len(values) != count:
        raise UserError(f"There are {count} clips but {len(values)} {name}. Give one for each clip, or one for all.")
    # A table's empty cell arrives as NaN.
    return [None if pd.isna(value) or value == "" else value for value in values]
