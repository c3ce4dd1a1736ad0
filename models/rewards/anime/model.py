"""The built-in reward is its backbones, six heads and their weights, stored as one folder."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from anialign.config.dimensions import DIMENSIONS, MOST_PROMPT_LETTERS
from anialign.config.settings import RewardSettings
from anialign.errors import BadMedia, UserError
from anialign.io.formats import read_manifest
from anialign.io.video import Reel
from anialign.models.devices import Device
from anialign.models.rewards.anime.backbones.presets import Backbones, backbones_for
from anialign.models.rewards.anime.dimensions import FEATURES_OF
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.features.extractor import FeatureExtractor, Picture
from anialign.models.rewards.anime.heads.head import EvidenceTable, Head, scores
from anialign.models.rewards.base import Judgement, RewardModel, Sample, Take, weighted_mean

STORED_FIELDS = ("weights", "ratings", "weight_digests")
UNREADABLE_PROMPT = "the text model cannot read the prompt's language, so text_consistency is left empty"


@dataclass(frozen=True, kw_only=True)
class AnimeJudgement(Judgement):
    """This judgement's scores are the six dimensions, and their weighted mean as `reward`."""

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
        notes = [UNREADABLE_PROMPT] if observation.prompt and not observation.prompt["readable"] else []
        return AnimeJudgement(self.scores(observation), size, notes, observation=observation)

    def scores(self, observation: Observation) -> dict[str, float | None]:
        found = {
            name: float(scores(self.heads.get(name), EvidenceTable.of([evidence]))[0])
            for name in DIMENSIONS
            if (evidence := FEATURES_OF[name](observation))
        }
        every = {**dict.fromkeys(DIMENSIONS), **found}
        return every | {"reward": weighted_mean(every, self.weights)}


class TrainingFree:
    """This is the `standard` backbones' training-free total, as a plug-in. It is found under the name `anime`."""

    def __init__(self, device: Device) -> None:
        self.model = AnimeReward.untrained(RewardSettings(backbones="standard"), device)

    def __call__(self, samples: Sequence[Sample]) -> list[float | None]:
        return [judgement.scores["reward"] for judgement in self.model(samples)]
