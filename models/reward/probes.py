"""Tries to fool a reward: spoiled copies of clips must score lower, and harmless changes must not matter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from anialign.files import derived_seed, digest, file_digest
from anialign.models.parallel import side_by_side
from anialign.models.reward import spoiling
from anialign.models.reward.evidence import Observation
from anialign.models.reward.footage import scaled_to_area
from anialign.models.reward.model import RewardModel
from anialign.models.reward.observer import Observer
from anialign.video import WHOLE, Box, Reel, Video, clip_digest, without_bars

# Each with the dimension that must notice it.
SPOILERS: dict[spoiling.Change, str] = {
    spoiling.flicker: "smoothness",
    spoiling.shuffled: "smoothness",
    spoiling.jitter: "smoothness",
    spoiling.line_boil: "smoothness",
    spoiling.frozen: "motion",
    spoiling.frozen_with_grain: "motion",
    spoiling.frozen_with_pan: "motion",
    spoiling.blur: "appeal",
    spoiling.noise: "appeal",
    spoiling.warped_character: "character_consistency",
    spoiling.recoloured_character: "character_consistency",
    spoiling.replaced_character: "character_consistency",
}
MUST_NOTICE = {change.__name__: dimension for change, dimension in SPOILERS.items()} | {
    "another_prompt": "text_consistency",
    "another_image": "image_consistency",
}
HARMLESS = (spoiling.recoded, spoiling.rescaled, spoiling.doubled)
# A specimen is held in memory.
MOST_FRAMES, MOST_SIDE = 120, 480

Scores = Mapping[str, float | None]


@dataclass(frozen=True)
class Subject:
    clip: Path
    prompt: str
    image: Path | None
    source: str = ""


def run_probes(model: RewardModel, subjects: Sequence[Subject]) -> dict[str, Any]:
    """Each subject borrows from the next one of another source."""

    def probe(number: int) -> dict[str, Scores]:
        subject = subjects[number]
        other = next((each for each in (*subjects[number:], *subjects) if each.source != subject.source), None)
        return {name: model.scores(seen) for name, seen in observe_copies(model.observer, subject, other)}

    return summarise_probes(side_by_side(probe, range(len(subjects)), "probing clips"))


def observe_copies(observer: Observer, subject: Subject, other: Subject | None) -> Iterator[tuple[str, Observation]]:
    """The `original`, then each copy that applies. `other`, from another source, lends its prompt and its picture."""
    content = digest(
        *(path and clip_digest(path) for path in (subject.clip, subject.image, other and other.clip)),
        file_digest(Path(spoiling.__file__)),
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

        return observer.observe_made(digest(content, name, MOST_FRAMES, MOST_SIDE), framed, subject.prompt, image)

    original = observe("original", reel)
    yield "original", original

    @cache
    def specimen() -> spoiling.Specimen:
        stranger = _reel(Video((other or subject).clip), 1).pixels[0]
        return spoiling.Specimen(reel(), original.clip.get("character_masks"), stranger)

    for change in (*SPOILERS, *HARMLESS, spoiling.on_twos, spoiling.mild_flicker):
        needs_characters = SPOILERS.get(change) == "character_consistency"
        if not needs_characters or (other and "character_masks" in original.clip):
            rng = np.random.default_rng(derived_seed(change.__name__))
            yield change.__name__, observe(change.__name__, lambda: change(specimen(), rng))  # noqa: B023
    if other and subject.prompt and other.prompt not in ("", subject.prompt):
        yield "another_prompt", replace(original, prompt=observer.read(other.prompt))
    if other and subject.image and other.image:
        yield "another_image", observe("original", reel, other.image)


def summarise_probes(clips: Sequence[Mapping[str, Scores]]) -> dict[str, Any]:
    """From each clip's scores by the name of the copy."""

    def fall(copies: Mapping[str, Scores], name: str, score: str = "reward") -> float | None:
        before, after = copies["original"][score], copies[name][score] if name in copies else None
        return None if before is None or after is None else before - after

    spoiled = {}
    for name, dimension in MUST_NOTICE.items():
        falls = [(own, fall(copies, name)) for copies in clips if (own := fall(copies, name, dimension)) is not None]
        if falls:
            caught = sum(own > 0 and (total or 0) > 0 for own, total in falls)
            spoiled[name] = {"dimension": dimension, "clips": len(falls), "caught": caught}
    moves = {change.__name__: [abs(fall(copies, change.__name__) or 0) for copies in clips] for change in HARMLESS}
    twos = sum((fall(copies, "on_twos") or 0) < (fall(copies, "mild_flicker") or 0) for copies in clips)
    return {
        "clips": len(clips),
        "spoiled": spoiled,
        "largest_harmless_move": {name: max(values) for name, values in moves.items() if values},
        "twos_cost_less_than_mild_flicker": twos,
    }


def _reel(video: Video, most_frames: int) -> Reel:
    frames = video.frames(range(min(len(video), most_frames)))
    large = video.width * video.height > MOST_SIDE**2
    return Reel([scaled_to_area(frame, MOST_SIDE, 2) if large else frame for frame in frames], video.fps)
