"""Progress goes to standard error as whole lines, which read the same in a terminal, a log and the Prefect UI."""

import re
import sys
import time
from collections.abc import Collection, Iterator
from datetime import timedelta

SECONDS_BETWEEN_LINES = 5
PROGRESS_LINE = re.compile(r".*: (\d+)/(\d+), .* left")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track[Item](items: Collection[Item], label: str, earlier: int = 0) -> Iterator[Item]:
    """Yield the items, and say now and then how many are done. `earlier` counts those done before a break."""
    start = last_said = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if done == 1:
            # The first item pays for loading models, which says nothing about the rest.
            start = now
        elif now - last_said >= SECONDS_BETWEEN_LINES and done < len(items):
            left = timedelta(seconds=round((now - start) / (done - 1) * (len(items) - done)))
            say(f"{label}: {earlier + done}/{earlier + len(items)}, {left} left")
            last_said = now
