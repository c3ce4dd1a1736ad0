"""The reward that everything else uses: the weighted mean of the six dimensions, of any taste, and of any plug-ins."""

import re
import uuid
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from anialign import workspace
from anialign.config.dimensions import OVERALL, TASTE
from anialign.config.settings import RewardPlugin, RewardSettings
from anialign.errors import PluginError, UserError
from anialign.io.cache import folder_digest
from anialign.io.files import digest
from anialign.io.formats import read_manifest, write_manifest
from anialign.models.devices import Device
from anialign.models.evaluation.metrics.catalogue import ARRIVAL, MEASURES
from anialign.models.hub import SUFFIXES
from anialign.models.parallel import batched, thread_map
from anialign.models.rewards.anime.arrival import arrival
from anialign.models.rewards.anime.model import AnimeReward
from anialign.models.rewards.base import Judgement, RewardModel, Sample, Scores, Take, weighted_mean
from anialign.models.rewards.plugin import PluginReward
from anialign.plugins import search_in

PLUGIN_BATCH = 8
ARRIVAL_SHARE = 1 / 3
"""The share of the total that arrival has, in a clip with a last image. All the other scores share the rest."""
# A plug-in's name becomes a column of score tables, a key beside each candidate's files, and a measure.
TAKEN_NAMES = {
    *MEASURES,
    *("clip", "frames", "width", "height", "error", "notes", "prompt", "image", "last_image", OVERALL, TASTE),
    *("seed", "condition", "negative", "latents", "content"),
}


class CompositeReward(RewardModel):
    def __init__(self, anime: AnimeReward | None, plugins: Sequence[PluginReward] = (), fingerprint: str = "") -> None:
        check_names(plugins)
        self.anime, self.plugins = anime, list(plugins)
        self.members: list[RewardModel] = [*([anime] if anime else []), *plugins]
        self.weights = {name: weight for member in self.members for name, weight in member.weights.items()}
        self.fingerprint = fingerprint or uuid.uuid4().hex
        """Names a stored reward by its content. One that exists only in memory is like no other."""

    @classmethod
    def untrained(cls, settings: RewardSettings, device: Device = None) -> Self:
        return cls(AnimeReward.untrained(settings, device), plugin_rewards(settings.plugins, device))

    @classmethod
    def from_folder(cls, folder: Path, device: Device = None, caches: bool = False) -> Self:
        stored = read_manifest(folder, "reward").get("plugins", {})
        # A reward's plug-ins may lie in its workspace, from wherever it is loaded.
        for parent in folder.resolve().parents if stored else ():
            if (parent / workspace.GRAPH).is_file():
                search_in(parent)
        plugins = [
            PluginReward(name, entry["use"], entry["weight"], device, caches, entry.get("options"))
            for name, entry in stored.items()
        ]
        changed = [plugin for plugin in plugins if plugin.fingerprint != stored[plugin.name]["fingerprint"]]
        for plugin in changed:
            warnings.warn(f"{plugin.use} has changed since this reward was stored, so scores may differ.", stacklevel=2)
        content = _content_digest(folder)
        fingerprint = digest(content, [plugin.fingerprint for plugin in changed]) if changed else content
        return cls(AnimeReward.from_folder(folder, device), plugins, fingerprint)

    def save(self, folder: Path) -> None:
        assert self.anime is not None
        manifest = self.anime.save(folder)
        plugins = {
            plugin.name: {"use": plugin.use, "weight": self.weights[plugin.name], "fingerprint": plugin.fingerprint}
            | ({"options": plugin.options} if plugin.options else {})
            for plugin in self.plugins
        }
        write_manifest(folder, "reward", manifest | {"plugins": plugins})

    def with_characters(self, folder: Path) -> CompositeReward:
        assert self.anime is not None
        return CompositeReward(replace(self.anime, cast=folder), self.plugins)

    @property
    def ratings(self) -> str:
        """Who gave the ratings that stand behind it: `people`, `simulated` or `none`."""
        return self.anime.ratings if self.anime else "none"

    @property
    def batch_size(self) -> int:
        """The built-in reward gains nothing from a batch, and is spread over the cores clip by clip."""
        return PLUGIN_BATCH if self.plugins else 1

    def __call__(self, batch: Sequence[Sample | Take]) -> list[Judgement]:
        """Judge each clip. The scores end with the total, as `reward`."""
        judgements = []
        for item, *parts in zip(batch, *(member(batch) for member in self.members), strict=True):
            scores = {
                name: part.scores[name]
                for part, member in zip(parts, self.members, strict=True)
                for name in member.weights
            }
            filled = self.anime.with_stand_ins(scores) if self.anime else scores
            if (total := weighted_mean(filled, self.weights)) is None:
                counted = ", ".join(name for name, weight in self.weights.items() if weight)
                raise PluginError(f"{item.name}: it has no reward, since none of {counted} applies to it.")
            if self.anime and item.last_image is not None:
                scores[ARRIVAL] = arrived = arrival(item)
                total += ARRIVAL_SHARE * (arrived - total)
            notes = [note for part in parts for note in part.notes]
            judgements.append(Judgement(scores | {"reward": total}, parts[0].size, notes))
        return judgements

    @property
    def is_untaught(self) -> bool:
        """Whether neither ratings nor a plug-in, which is also the user's word on what is good, stand behind it."""
        return self.ratings == "none" and not any(self.weights[plugin.name] for plugin in self.plugins)

    def score(self, takes: Sequence[Take], label: str) -> list[Scores]:
        batches = thread_map(self, batched(takes, self.batch_size), label)
        return [judgement.scores for batch in batches for judgement in batch]


def plugin_rewards(
    settings: Mapping[str, RewardPlugin], device: Device = None, caches: bool = False
) -> list[PluginReward]:
    return [
        PluginReward(name, plugin.use, plugin.weight, device, caches, plugin.options)
        for name, plugin in settings.items()
    ]


def check_names(plugins: Sequence[PluginReward]) -> None:
    for plugin in plugins:
        if (name := plugin.name) in TAKEN_NAMES or not re.fullmatch(r"[^\W\d][\w-]*", name):
            raise UserError(f"{plugin.section}: {name!r} is taken, or is no plain word. Name the plug-in otherwise.")


def _content_digest(folder: Path) -> str:
    """Name a stored reward. Options count through their plug-in's fingerprint, so a new timeout retrains nothing."""
    manifest = read_manifest(folder, "reward")
    options = [entry.pop("options", None) for entry in manifest.get("plugins", {}).values()]
    if not any(options):
        return folder_digest(folder, SUFFIXES)
    return digest(manifest, folder_digest(folder, SUFFIXES, without=["reward.json"]))


def total(scores: Scores) -> float:
    """Return the `reward` of a composite's scores, which is never empty."""
    assert scores["reward"] is not None
    return scores["reward"]
