"""These records are the validated dataset, as the later stages read it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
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
    prompt: str
    image: str
    content: str
    split: str

    @property
    def image_path(self) -> Path | None:
        return Path(self.image) if self.image else None


def write_records(path: Path, records: Iterable[RatedClip | Rating | Vote | Prompt]) -> None:
    write_json(path, [asdict(record) for record in records])


def read_clips(folder: Path) -> list[RatedClip]:
    return [RatedClip(**record) for record in read_json(folder / "clips.json")]


def read_ratings(folder: Path, dimension: str) -> list[Rating]:
    return [Rating(**record) for record in read_json(folder / dimension / "ratings.json")]


def read_votes(folder: Path, dimension: str) -> list[Vote]:
    return [Vote(**record) for record in read_json(folder / dimension / "votes.json")]


def read_split_prompts(folder: Path, split: str) -> list[Prompt]:
    return [Prompt(**record) for record in read_json(folder / "prompts" / f"{split}.json")]
