"""Stopping a process together with everything that it started."""

from collections.abc import Iterable
from contextlib import suppress
from subprocess import Popen
from typing import Any

import psutil

GRACE_SECONDS = 10


def stop_trees(processes: Iterable[Popen[Any]]) -> None:
    family = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.poll() is None:
                family += [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.terminate()
    for member in psutil.wait_procs(family, GRACE_SECONDS)[1]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
