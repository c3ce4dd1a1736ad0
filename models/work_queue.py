"""Divides a list of work among processes: by claims where they share a folder, and in fixed shards where not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from anialign.io.files import digest
from anialign.io.progress import track
from anialign.models.parallel import thread_map


@dataclass(frozen=True)
class WorkQueue:
    """Every process goes through the same items. The work must keep its result, so that repeating it costs little.

    A claim is a lock on a file. The system releases it when its holder dies, and the item then falls to another.
    """

    folder: Path | None
    """None for a process that works alone."""

    def map[Item, Result](
        self, work: Callable[[Item], Result], items: Sequence[Item], label: str, threads: bool = True
    ) -> list[Result]:
        """Return every item's result, in order. An item is known to the other processes by its `repr`."""
        results: dict[int, Result] = {}

        def do(number: int, wait: bool) -> None:
            if self.folder is None:
                results[number] = work(items[number])
                return
            claim = FileLock(self.folder / digest(label, repr(items[number])))
            try:
                claim.acquire(blocking=wait, poll_interval=0.2)
            except Timeout:
                return
            try:
                results[number] = work(items[number])
            finally:
                claim.release()

        def go_through(numbers: Sequence[int], wait: bool, title: str) -> None:
            if threads:
                thread_map(lambda number: do(number, wait), numbers, title)
            else:
                for number in track(numbers, title):
                    do(number, wait)

        go_through(range(len(items)), False, label)
        go_through(
            [number for number in range(len(items)) if number not in results], True, "waiting for other processes"
        )
        return [results[number] for number in range(len(items))]


ALONE = WorkQueue(None)


@dataclass(frozen=True)
class Shard:
    """One of `count` fixed parts of the work."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*map(int, text.split("/")))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def of[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return every `count`th item, so that a run of new items is spread over all the shards."""
        return items[self.index :: self.count]


WHOLE = Shard(0, 1)
