"""Runs a stage's command in this machine's workspace, and shows its progress in the terminal and in Prefect."""

import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_progress_artifact, update_progress_artifact

from anialign.errors import RunError, UserError
from anialign.processes import child_environment, meanwhile, stop_trees
from anialign.progress import PROGRESS_LINE, say
from anialign.shares import Share

# DVC exits with 255 whatever went wrong, and names the stage's own status only in this line.
STAGE_FAILED = re.compile(r"ERROR: failed to reproduce .* exited with (-?\d+)")
STALE_LOCK = "Auto removed it from the lock file"


def run_here(
    stage: str,
    share: Share | None = None,
    unwanted: Callable[[], bool] = lambda: False,
    environment: Mapping[str, str] = {},
) -> None:
    """Through DVC, but for a share, which makes none of the stage's outputs. Stops early when `unwanted`."""
    command = ["anialign", "stage", stage, "--share", str(share)] if share else ["dvc", "repro", "--single-item", stage]
    with subprocess.Popen(
        [sys.executable, "-m", *command],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
        env=child_environment(**environment),
    ) as process:
        try:
            with meanwhile(lambda: unwanted() and stop_trees([process]), 1):  # type: ignore[func-returns-value]
                status = _relay(process.stderr or (), stage) or process.wait()
        finally:
            # On Ctrl-C, or when the run is cancelled in the UI.
            stop_trees([process])
    if status == 2:
        raise UserError(f"{stage} refused its input; the reasons are above.")
    if status:
        raise RunError(f"{stage} failed with exit status {status}.")


def _relay(lines: Iterable[str], stage: str) -> int | None:
    """Returns the stage's exit status if it failed."""
    status, logger, bar = None, get_run_logger(), None
    for line in filter(None, map(str.rstrip, lines)):
        if failure := STAGE_FAILED.match(line):
            status = int(failure[1])
        elif STALE_LOCK not in line:
            say(f"  {line}")
            logger.info(line)
        if progress := PROGRESS_LINE.fullmatch(line):
            bar = _show(bar, 100 * int(progress[1]) / int(progress[2]), f"{stage}: {line}")
    if bar and not status:
        _show(bar, 100, stage)
    return status


def _show(bar: Any, percent: float, text: str) -> Any:
    """A server that is down must not cost the stage."""
    with suppress(httpx.HTTPError):
        bar = bar or create_progress_artifact(0)
        update_progress_artifact(bar, percent, text)
    return bar
