"""The clips that a comparison is about."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Take:
    clip: Path
    prompt: str
    image: Path | None
    """The start image as the generator saw it."""


@dataclass(frozen=True)
class Case:
    """One prompt. Every variant lists its takes in the same order of seeds, with None for one that it lacks."""

    prompt: str
    image: Path | None
    takes: dict[str, list[Take | None]]
    repeats: dict[str, Path] = field(default_factory=dict)
    """A clip on one more seed, which serves only to measure diversity."""

    def clips(self, variant: str) -> list[Path]:
        return [take.clip for take in self.takes[variant] if take]
