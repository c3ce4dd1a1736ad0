"""The whole reward: backbones, six heads and their weights, stored as one folder."""

import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError

from anialign.dimensions import DIMENSIONS, MOST_PROMPT_LETTERS
from anialign.errors import BadMedia, UserError
from anialign.formats import read_manifest, write_manifest
from anialign.models.reward.dimensions import WEIGH
from anialign.models.reward.evidence import Observation
from anialign.models.reward.head import EvidenceTable, Head, scores
from anialign.models.reward.observer import Observer
from anialign.models.reward.presets import Backbones, backbones_for
from anialign.settings import RewardSettings

UNREADABLE_PROMPT = "the text model cannot read the prompt's language, so text_consistency is left empty"


@dataclass(frozen=True)
class Judgement:
    scores: dict[str, float | None]
    """The six dimensions and `reward`. None where a dimension cannot apply."""
    size: dict[str, int]
    notes: list[str]
    seen: Observation


@dataclass
class RewardModel:
    backbones: Backbones
    heads: dict[str, Head] = field(default_factory=dict)
    weights: dict[str, float] = field(default_factory=lambda: dict.fromkeys(DIMENSIONS, 1.0))
    ratings: str = "none"
    """Who gave the ratings that it was fitted to: `people`, `simulated` or `none`."""
    weight_digests: dict[str, str] = field(default_factory=dict)
    """The backbones' weights that the heads were trained on."""
    cast: Path | None = None
    """Reference pictures of the characters."""

    def __post_init__(self) -> None:
        self.observer = Observer(self.backbones, self.cast)

    @classmethod
    def untrained(cls, settings: RewardSettings) -> "RewardModel":
        return cls(backbones_for(settings), weights=settings.weights.model_dump())

    @classmethod
    def from_folder(cls, folder: Path) -> "RewardModel":
        manifest = read_manifest(folder, "reward")
        try:
            heads = {name: Head.load(folder / f"{name}.safetensors") for name in manifest.pop("heads")}
        except (OSError, SafetensorError) as error:
            raise UserError(f"{folder}: the reward is incomplete or damaged ({error}). Copy it again.") from error
        cast = folder / "characters" if manifest.pop("cast") else None
        return cls(Backbones(**manifest.pop("backbones")), heads, **manifest, cast=cast)

    def save(self, folder: Path) -> None:
        plain = {name: getattr(self, name) for name in ("weights", "ratings", "weight_digests")}
        write_manifest(
            folder,
            "reward",
            {"backbones": asdict(self.backbones), "heads": list(self.heads), "cast": bool(self.cast), **plain},
        )
        if self.cast:
            shutil.copytree(self.cast, folder / "characters")
        for name, head in self.heads.items():
            head.save(folder / f"{name}.safetensors")

    def judge(self, clip: Path, prompt: str, image: Path | None) -> Judgement:
        if len(prompt) > MOST_PROMPT_LETTERS:
            raise BadMedia(f"{clip}: its prompt is longer than {MOST_PROMPT_LETTERS:,} characters.")
        for model, trained_on in self.weight_digests.items():
            if self.observer.weight_digests[model] != trained_on:
                raise UserError(f"{model}: its weights have changed since this reward was trained. Train it again.")
        seen = self.observer.observe(clip, prompt, image)
        size = dict(zip(("frames", "width", "height"), seen.clip["size"].tolist(), strict=True))
        notes = [UNREADABLE_PROMPT] if seen.prompt and not seen.prompt["readable"] else []
        return Judgement(self.scores(seen), size, notes, seen)

    def scores(self, seen: Observation) -> dict[str, float | None]:
        found = {
            name: float(scores(self.heads.get(name), EvidenceTable.of([evidence]))[0])
            for name in DIMENSIONS
            if (evidence := WEIGH[name](seen))
        }
        total = sum(self.weights[name] * score for name, score in found.items())
        return {**dict.fromkeys(DIMENSIONS), **found, "reward": total / sum(self.weights[name] for name in found)}
