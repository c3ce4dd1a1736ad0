"""The built-in reward is its backbones, its heads and their weights, stored as one folder."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError

from anialign.config.dimensions import DIMENSIONS, MOST_PROMPT_LETTERS, TASTE
from anialign.config.settings import RewardSettings
from anialign.errors import BadMedia, UserError
from anialign.io.formats import read_manifest
from anialign.io.video import Reel
from anialign.models.devices import Device
from anialign.models.rewards.anime.backbones.presets import Backbones, backbones_for
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.features.extractor import FeatureExtractor, Picture
from anialign.models.rewards.anime.heads.default_weights import DEFAULT_HEADS
from anialign.models.rewards.anime.heads.head import EvidenceTable, Head, scores
from anialign.models.rewards.anime.heads.migration import from_format_1
from anialign.models.rewards.anime.heads.preference import taste_scores
from anialign.models.rewards.base import Judgement, RewardModel, Sample, Scores, Take, weighted_mean

STORED_FIELDS = ("weights", "ratings", "weight_digests", "typical")
NO_PROMPT = "there is no prompt, so text_consistency is empty"
NO_IMAGE = "there is no start image, so image_consistency and character_consistency are empty"


@dataclass(frozen=True, kw_only=True)
class AnimeJudgement(Judgement):
    """This judgement's scores are the six dimensions, any taste, and their weighted mean as `reward`."""

    observation: Observation


@dataclass
class AnimeReward(RewardModel):
    backbones: Backbones
    heads: dict[str, Head] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=lambda: dict.fromkeys(DIMENSIONS, 1.0))
    ratings: str = "none"
    """Who gave the ratings that it was fitted to: `people`, `simulated` or `none`."""
    weight_digests: dict[str, str] = field(default_factory=dict)
    """The backbones' weights that the heads were trained on."""
    typical: dict[str, float] = field(default_factory=dict)
    """Each dimension's mean score on the rated clips. Where it has none, its default head's typical score stands."""
    cast: Path | None = None
    """Reference pictures of the characters."""
    device: Device = None

    def __post_init__(self) -> None:
        self.extractor = FeatureExtractor(self.backbones, self.cast, self.device)

    @classmethod
    def untrained(cls, settings: RewardSettings, device: Device = None) -> Self:
        return cls(backbones_for(settings), weights=settings.weights.model_dump(), device=device)

    @classmethod
    def from_folder(cls, folder: Path, device: Device = None) -> Self:
        manifest = read_manifest(folder, "reward")
        try:
            heads = {name: Head.load(folder / f"{name}.safetensors") for name in manifest["heads"]}
        except (OSError, SafetensorError) as error:
            raise UserError(f"{folder}: the reward is incomplete or damaged ({error}). Copy it again.") from error
        cast = folder / "characters" if manifest["cast"] else None
        if "typical" not in manifest:
            heads, manifest["typical"] = {name: from_format_1(name, head) for name, head in heads.items()}, {}
        plain = {name: manifest[name] for name in STORED_FIELDS}
        return cls(Backbones(**manifest["backbones"]), heads, **plain, cast=cast, device=device)

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the heads and the reference pictures, and return what the manifest has to say of them."""
        folder.mkdir(exist_ok=True)
        if self.cast:
            shutil.copytree(self.cast, folder / "characters")
        for name, head in self.heads.items():
            head.save(folder / f"{name}.safetensors")
        plain = {name: getattr(self, name) for name in STORED_FIELDS}
        return {"backbones": asdict(self.backbones), "heads": list(self.heads), "cast": bool(self.cast), **plain}

    def __call__(self, batch: Sequence[Sample | Take]) -> list[AnimeJudgement]:
        return [
            self.judge(
                item.clip if isinstance(item, Take) else Reel(list(item.frames), item.fps), item.prompt, item.image
            )
            for item in batch
        ]

    def judge(self, clip: Path | Reel, prompt: str, image: Picture | None) -> AnimeJudgement:
        if len(prompt) > MOST_PROMPT_LETTERS:
            name = clip if isinstance(clip, Path) else repr(prompt[:40])
            raise BadMedia(f"{name}: its prompt is longer than {MOST_PROMPT_LETTERS:,} characters.")
        for model, trained_on in self.weight_digests.items():
            if self.extractor.weight_digests[model] != trained_on:
                raise UserError(f"{model}: its weights have changed since this reward was trained. Train it again.")
        observation = self.extractor.observe(clip, prompt, image)
        size = dict(zip(("frames", "width", "height"), observation.clip["size"].tolist(), strict=True))
        return AnimeJudgement(self.scores(observation), size, _notes(observation), observation=observation)

    def scores(self, observation: Observation) -> Scores:
        tables = {name: EvidenceTable.of(name, observation) for name in self.weights}
        return self.with_total(
            {name: float(self.head_scores(name, table)[0]) if table else None for name, table in tables.items()}
        )

    def with_total(self, found: Scores) -> Scores:
        return found | {"reward": weighted_mean(self.with_stand_ins(found), self.weights)}

    def head_scores(self, name: str, evidence: EvidenceTable) -> np.ndarray:
        return taste_scores(self.heads[name], evidence) if name == TASTE else scores(self.heads.get(name), evidence)

    def with_stand_ins(self, found: Mapping[str, float | None]) -> Scores:
        """Return the scores with each empty dimension filled in, so that totals are on one scale.

        An empty one is taken to lie as far above or below its typical score as the others do.
        """
        typical = {name: self.typical.get(name, DEFAULT_HEADS[name].typical) for name in DIMENSIONS}
        weights = {name: self.weights[name] for name in DIMENSIONS if found[name] is not None}
        given, expected = weighted_mean(found, weights), weighted_mean(typical, weights)
        ratio = given / expected if given is not None and expected else 1
        return {**found} | {name: min(ratio * typical[name], 1) for name in DIMENSIONS if found[name] is None}


def _notes(observation: Observation) -> list[str]:
    """Return why a dimension is empty, and where the clip cuts to another shot."""
    notes = [NO_PROMPT] if observation.prompt is None else []
    if observation.has_unread_prompt:
        notes.append("the text model cannot read the prompt's language, so text_consistency is empty")
    if observation.image is None:
        notes.append(NO_IMAGE)
    elif "character_likeness" not in observation.clip:
        notes.append(
            "no character could be told from the scenery in the start image, so character_consistency is empty"
        )
    if len(cuts := observation.clip["cut_time"]):
        more = f" and {len(cuts) - 3} more times" if len(cuts) > 3 else ""
        notes.append(f"it cuts at {', '.join(f'{time:.1f}' for time in cuts[:3])} s{more}")
    return notes


class Unrated:
    """This is the `standard` backbones' total with no ratings, as a plug-in. It is found under the name `anime`."""

    def __init__(self, device: Device) -> None:
        self.model = AnimeReward.untrained(RewardSettings(backbones="standard"), device)

    def __call__(self, samples: Sequence[Sample]) -> list[float | None]:
        return [judgement.scores["reward"] for judgement in self.model(samples)]
