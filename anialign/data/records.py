"""These records are the validated dataset, as the later stages read it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

from anialign.io.files import read_json, write_json

VOTES = {"left": 1, "right": -1, "tie": 0}
# A test split with fewer than these says too little by itself to be worth its ratings.
FEWEST_TEST_SOURCES, FEWEST_TEST_CLIPS = 5, 30


@dataclass(frozen=True)
class RatedClip:
    """This is a clip with what it was made from. Paths are relative to the workspace; a missing one is empty."""

    clip: str
    prompt: str
    image: str
    content: str
    image_content: str
    """`content` and this are the digests of the two files, so that a changed file changes the record."""
    source: str
    generator: str
    split: str
    held_out: bool
    """Whether the reward must not learn from this clip. Other test-split clips are cross-validated on, and train."""
    last_image: str = ""
    last_image_content: str = ""


@dataclass(frozen=True)
class Rating:
    clip: int
    """This is an index into the rated clips."""
    rater: str
    value: float
    """0 is the worst of the scale, 1 the best."""


@dataclass(frozen=True)
class Vote:
    left: int
    right: int
    outcome: int
    """The outcome is 1 if the left clip won, -1 if the right one did, and 0 for a tie."""


@dataclass(frozen=True)
class Prompt:
    """This is what a generator is asked for. It has no image in text-to-video, and a last one in in-betweening."""

    prompt: str
    image: str
    content: str
    split: str
    last_image: str = ""
    last_image_content: str = ""

    @property
    def image_path(self) -> Path | None:
        return Path(self.image) if self.image else None

    @property
    def last_image_path(self) -> Path | None:
        return Path(self.last_image) if self.last_image else None


def key_frames(record: RatedClip | Prompt) -> dict[str, str]:
    """Return the paths of the start image and the last image, as far as there are any, by their digests."""
    first = record.image_content if isinstance(record, RatedClip) else record.content
    pairs = (first, record.image), (record.last_image_content, record.last_image)
    return {content: path for content, path in pairs if path}


def write_records(path: Path, records: Iterable[RatedClip | Rating | Vote | Prompt]) -> None:
    """Write the records without the optional fields that they do not use, so that a new field reruns no stage."""
    write_json(path, [_used_fields(record) for record in records])


def _used_fields(record: RatedClip | Rating | Vote | Prompt) -> dict[str, object]:
    return {field.name: value for field in fields(record) if (value := getattr(record, field.name)) != field.default}


def read_clips(folder: Path) -> list[RatedClip]:
    return [RatedClip(**record) for record in read_json(folder / "clips.json")]


def read_ratings(folder: Path, dimension: str) -> list[Rating]:
    return [Rating(**record) for record in read_json(folder / dimension / "ratings.json")]


def read_votes(folder: Path, dimension: str) -> list[Vote]:
    return [Vote(**record) for record in read_json(folder / dimension / "votes.json")]


def read_split_prompts(folder: Path, split: str) -> list[Prompt]:
    return [Prompt(**record) for record in read_json(folder / "prompts" / f"{split}.json")]
