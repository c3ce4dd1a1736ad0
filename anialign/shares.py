"""A part of a stage's work, for one of several processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Share:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Share":
        return cls(*map(int, text.split("/")))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def of(self, items: Sequence[Item]) -> Sequence[Item]:
        """Neighbours stay together, since they tend to share a start image."""
        return items[len(items) * self.index // self.count : len(items) * (self.index + 1) // self.count]

    def part(self, inner: "Share") -> "Share":
        """The parts of a share make up exactly that share, however many each machine cuts its own into."""
        return Share(self.index * inner.count + inner.index, self.count * inner.count)


WHOLE = Share(0, 1)
