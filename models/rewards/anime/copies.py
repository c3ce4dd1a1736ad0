"""Copies of a clip are spoiled in a known dimension, or changed harmlessly. They serve training and probes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from anialign.io.files import derived_seed, digest
from anialign.io.fingerprints import code_digest
from anialign.io.video import WHOLE, Box, Reel, Video, clip_digest, without_bars
from anialign.models.rewards.anime import corruptions, warps
from anialign.models.rewards.anime.features.evidence import Observation
from anialign.models.rewards.anime.features.extractor import FeatureExtractor
from anialign.models.rewards.anime.features.footage import scaled_to_area

# Each kind of damage, under the dimension that must notice it.
TRAINED_ON = {
    "smoothness": ("flicker", "shuffled", "jitter", "line_boil"),
    "motion": (
        *("frozen", "frozen_with_grain", "frozen_with_pan", "stalled", "sliding_cutout"),
        *("ripple", "melt", "breathing_zoom", "sway", "camera_drift"),
    ),
    "appeal": ("blur", "noise"),
    "text_consistency": ("another_prompt",),
    "image_consistency": ("another_image", "colour_drift", "dissolved"),
    "character_consistency": ("warped_character", "recoloured_character", "replaced_character"),
}
# No head is trained on these, so they show whether a reward catches damage that it was never shown.
LEFT_OUT = {
    "smoothness": ("glitches",),
    "motion": ("swirl", "bulge", "jelly", "rocking"),
    "appeal": ("double_image", "blocky"),
    "image_consistency": ("washed_out",),
}
MUST_NOTICE = {kind: name for table in (TRAINED_ON, LEFT_OUT) for name, kinds in table.items() for kind in kinds}
HARMLESS = ("recoded", "rescaled", "doubled")
# The clip that is copied is held in memory.
MOST_FRAMES, MOST_SIDE = 120, 480


@dataclass(frozen=True)
class Subject:
    clip: Path
    prompt: str
    image: Path | None
    source: str = ""
    last_image: Path | None = None


def stranger_to(subjects: Sequence[Subject], number: int) -> Subject | None:
    """Return the next clip of another source."""
    return next((other for other in (*subjects[number:], *subjects) if other.source != subjects[number].source), None)


def training_copies(number: int, count: int) -> list[tuple[str, float]]:
    """Return the kinds and strengths of a clip's copies. Clips take turns, so that few of them cover every kind."""
    spoiling = [kind for kinds in TRAINED_ON.values() for kind in kinds]
    order, rng = np.random.default_rng(0).permutation(len(spoiling)), np.random.default_rng(number)
    kinds = [spoiling[order[(number * (count - 1) + turn) % len(order)]] for turn in range(count - 1)]
    return [
        (kind, round(2 ** rng.uniform(-1, 0.6), 2)) for kind in (*kinds, "rescaled" if number % 3 == 2 else "recoded")
    ]


def observe_copies(
    extractor: FeatureExtractor, subject: Subject, other: Subject | None, copies: Iterable[tuple[str, float]]
) -> Iterator[tuple[str, Observation]]:
    """Yield the features of the `original`, then of each copy that applies, given as its kind and strength.

    `other`, from another source, lends its prompt and its picture.
    """
    content = digest(*(path and clip_digest(path) for path in (subject.clip, subject.image)), _code())

    @cache
    def opened() -> tuple[Reel, Box]:
        video, box = without_bars(subject.clip, subject.image)
        return _reel(video, MOST_FRAMES), box

    def spoil(kind: str, strength: float) -> Reel:
        stranger = _reel(Video((other or subject).clip), 1).pixels[0]
        change = corruptions.warping(getattr(warps, kind)) if hasattr(warps, kind) else getattr(corruptions, kind)
        rng = np.random.default_rng(derived_seed(kind, clip_digest(subject.clip)))
        return change(corruptions.Original(opened()[0], original.clip.get("character_masks"), stranger), rng, strength)

    def observe(kind: str, strength: float) -> Observation:
        key = digest(content, kind, strength, other and clip_digest(other.clip))
        return extractor.observe_lazily(
            key, lambda: (spoil(kind, strength), opened()[1]), subject.prompt, subject.image
        )

    original = extractor.observe_lazily(content, opened, subject.prompt, subject.image)
    yield "original", original
    for kind, strength in copies:
        if kind == "another_prompt":
            if other and subject.prompt and other.prompt not in ("", subject.prompt):
                yield kind, replace(original, prompt=extractor.text_features(other.prompt))
        elif kind == "another_image":
            if other and subject.image and other.image:
                yield kind, extractor.observe_lazily(content, lambda: (opened()[0], WHOLE), subject.prompt, other.image)
        elif kind.endswith("_character"):
            if other and "character_masks" in original.clip:
                yield kind, observe(kind, strength)
        elif other or kind != "dissolved":
            yield kind, observe(kind, strength)


@cache
def _code() -> str:
    return digest(code_digest([Path(corruptions.__file__), Path(warps.__file__)]), MOST_FRAMES, MOST_SIDE)


def _reel(video: Video | Reel, most_frames: int) -> Reel:
    frames = video.frames(range(min(len(video), most_frames)))
    large = video.width * video.height > MOST_SIDE**2
    return Reel([scaled_to_area(frame, MOST_SIDE, 2) if large else frame for frame in frames], video.fps)
