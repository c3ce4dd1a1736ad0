"""Probes try to fool a reward: corrupted copies of clips must score lower, and harmless changes must not matter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from anialign.io.files import derived_seed, digest
from anialign.io.fingerprints import source_digest
from anialign.io.video import WHOLE, Box, Reel, Video, clip_digest, without_bars
from anialign.models.parallel import thread_map
from anialign.models.rewards.anime import corruptions
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.features.footage import scaled_to_area
from anialign.models.rewards.anime.model import AnimeReward

# Each with the dimension that must notice it.
CORRUPTIONS: dict[corruptions.Change, str] = {
    corruptions.flicker: "smoothness",
    corruptions.shuffled: "smoothness",
    corruptions.jitter: "smoothness",
    corruptions.line_boil: "smoothness",
    corruptions.frozen: "motion",
    corruptions.frozen_with_grain: "motion",
    corruptions.frozen_with_pan: "motion",
    corruptions.blur: "appeal",
    corruptions.noise: "appeal",
    corruptions.warped_character: "character_consistency",
    corruptions.recoloured_character: "character_consistency",
    corruptions.replaced_character: "character_consistency",
}
MUST_NOTICE = {change.__name__: dimension for change, dimension in CORRUPTIONS.items()} | {
    "another_prompt": "text_consistency",
    "another_image": "image_consistency",
}
HARMLESS = (corruptions.recoded, corruptions.rescaled, corruptions.doubled)
# The clip that is corrupted is held in memory.
MOST_FRAMES, MOST_SIDE = 120, 480

Scores = Mapping[str, float | None]


@dataclass(frozen=True)
class Subject:
    clip: Path
    prompt: str
    image: Path | None
    source: str = ""


def run_probes(model: AnimeReward, subjects: Sequence[Subject]) -> dict[str, Any]:
    """Score changed copies of each clip, and return a summary.

    A clip borrows a wrong prompt and picture from the next clip of another source.
    """

    def probe(number: int) -> dict[str, Scores]:
        subject = subjects[number]
        other = next(
            (candidate for candidate in (*subjects[number:], *subjects) if candidate.source != subject.source), None
        )
        return {name: model.scores(features) for name, features in observe_copies(model.extractor, subject, other)}

    return summarise_probes(thread_map(probe, range(len(subjects)), "probing clips"))


def observe_copies(
    extractor: FeatureExtractor, subject: Subject, other: Subject | None
) -> Iterator[tuple[str, Observation]]:
    """Yield the features of the `original`, then of each copy that applies.

    `other`, from another source, lends its prompt and its picture.
    """
    content = digest(
        *(path and clip_digest(path) for path in (subject.clip, subject.image, other and other.clip)),
        source_digest(Path(corruptions.__file__)),
    )

    @cache
    def opened() -> tuple[Reel, Box]:
        video, box = without_bars(subject.clip, subject.image)
        return _reel(video, MOST_FRAMES), box

    def reel() -> Reel:
        return opened()[0]

    def observe(name: str, make: Callable[[], Reel], image: Path | None = subject.image) -> Observation:
        def framed() -> tuple[Reel, Box]:
            return make(), opened()[1] if image == subject.image else WHOLE

        return extractor.observe_lazily(digest(content, name, MOST_FRAMES, MOST_SIDE), framed, subject.prompt, image)

    original = observe("original", reel)
    yield "original", original

    @cache
    def source_clip() -> corruptions.Original:
        stranger = _reel(Video((other or subject).clip), 1).pixels[0]
        return corruptions.Original(reel(), original.clip.get("character_masks"), stranger)

    for change in (*CORRUPTIONS, *HARMLESS, corruptions.on_twos, corruptions.mild_flicker):
        needs_characters = CORRUPTIONS.get(change) == "character_consistency"
        if not needs_characters or (other and "character_masks" in original.clip):
            rng = np.random.default_rng(derived_seed(change.__name__))
            yield change.__name__, observe(change.__name__, lambda: change(source_clip(), rng))  # noqa: B023
    if other and subject.prompt and other.prompt not in ("", subject.prompt):
        yield "another_prompt", replace(original, prompt=extractor.text_features(other.prompt))
    if other and subject.image and other.image:
        yield "another_image", observe("original", reel, other.image)


def summarise_probes(clips: Sequence[Mapping[str, Scores]]) -> dict[str, Any]:
    """Return how many corruptions were caught, given each clip's scores by the name of the copy."""

    def fall(copies: Mapping[str, Scores], name: str, score: str = "reward") -> float | None:
        before, after = copies["original"][score], copies[name][score] if name in copies else None
        return None if before is None or after is None else before - after

    corrupted = {}
    for name, dimension in MUST_NOTICE.items():
        falls = [(drop, fall(copies, name)) for copies in clips if (drop := fall(copies, name, dimension)) is not None]
        if falls:
            caught = sum(drop > 0 and (total or 0) > 0 for drop, total in falls)
            corrupted[name] = {"dimension": dimension, "clips": len(falls), "caught": caught}
    moves = {change.__name__: [abs(fall(copies, change.__name__) or 0) for copies in clips] for change in HARMLESS}
    twos = sum((fall(copies, "on_twos") or 0) < (fall(copies, "mild_flicker") or 0) for copies in clips)
    return {
        "clips": len(clips),
        "spoiled": corrupted,
        "largest_harmless_move": {name: max(values) for name, values in moves.items() if values},
        "twos_cost_less_than_mild_flicker": twos,
    }


def _reel(video: Video | Reel, most_frames: int) -> Reel:
    frames = video.frames(range(min(len(video), most_frames)))
    large = video.width * video.height > MOST_SIDE**2
    return Reel([scaled_to_area(frame, MOST_SIDE, 2) if large else frame for frame in frames], video.fps)
