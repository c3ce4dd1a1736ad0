"""Runs a stage's command in this machine's workspace, and shows its progress in the terminal and in Prefect."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from threading import Thread
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from anialign.errors import Interrupted, RunError, UserError
from anialign.io.progress import PROGRESS_LINE, say
from anialign.models.work_queue import Shard
from anialign.tasks.runtime.interruption import STOPPED
from anialign.workspace.processes import GRACE_SECONDS, PINNED_DVC, child_environment, stop_trees

# DVC exits with 255 whatever went wrong, and names the stage's own status only in this line.
STAGE_FAILED = re.compile(r"ERROR: failed to reproduce .* exited with (-?\d+)")
NOT_SHOWN = ("Auto removed it from the lock file", STOPPED)
STAGE_LOGGER = "stage"


class StageOutput:
    """Shows a stage's lines in the terminal and in the present run's log, and its progress as that run's artifact."""

    def __init__(self, stage: str) -> None:
        self.stage, self.logger = stage, get_run_logger().getChild(STAGE_LOGGER)  # type: ignore[union-attr]
        self.bar: Any = None

    def show(self, line: str) -> None:
        self.logger.info(line)
        # The terminal may have been closed.
        with suppress(OSError):
            say(f"  {line}")
        if progress := PROGRESS_LINE.fullmatch(line):
            self._set_bar(100 * int(progress[1]) / int(progress[2]), f"{self.stage}: {line}")

    def complete(self) -> None:
        if self.bar:
            self._set_bar(100, self.stage)

    def _set_bar(self, percent: float, text: str) -> None:
        # A server that is down must not cost the stage.
        with suppress(httpx.HTTPError):
            self.bar = self.bar or create_progress_artifact(0)
            update_progress_artifact(self.bar, percent, text)


def run_here(
    stage: str,
    shard: Shard | None = None,
    unwanted: Callable[[], bool] = lambda: False,
    environment: Mapping[str, str] = {},
) -> None:
    """Run the stage through DVC, or a shard of it directly, since that makes no output. Stop it once `unwanted`."""
    command = ["anialign", "stage", stage, "--shard", str(shard)] if shard else [PINNED_DVC, "repro", "-s", stage]
    output, statuses = StageOutput(stage), []
    reader, writer = os.pipe()

    def relay() -> None:
        with os.fdopen(reader, errors="replace") as lines:
            for line in filter(None, map(str.rstrip, lines)):
                if failure := STAGE_FAILED.match(line):
                    statuses.append(int(failure[1]))
                elif not any(words in line for words in NOT_SHOWN):
                    output.show(line)

    with os.fdopen(writer, "wb") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=child_environment(**environment),
        )
    relaying = Thread(target=copy_context().run, args=(relay,), daemon=True)
    relaying.start()
    try:
        while process.poll() is None:
            if unwanted():
                raise Interrupted(STOPPED)
            time.sleep(0.05)
    finally:
        stop_trees([process])
        # A signal to the whole group ends DVC at once. The pipe stays open until the stage has saved its work.
        relaying.join(GRACE_SECONDS)
    status = statuses[-1] if statuses else process.returncode
    if status == 2:
        raise UserError(f"{stage} refused its input; the reasons are in the lines before.")
    if status:
        raise RunError(f"{stage} failed with exit status {status}.")
    output.complete()
