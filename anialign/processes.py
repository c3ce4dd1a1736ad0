"""Child processes: stopping them with all that they started, and making sure that none outlives its run."""

import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from subprocess import PIPE, Popen
from threading import Event, Thread
from typing import Any

import psutil

from anialign.environment import KEEP_FREED_MEMORY
from anialign.errors import without_passwords
from anialign.progress import say
from anialign.workspace import command_environment

OWNER = "ANIALIGN_OWNER"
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


def child_environment(**more: str) -> dict[str, str]:
    """For a stage, or a part of one, that must not outlive this process."""
    return KEEP_FREED_MEMORY | command_environment() | {OWNER: f"{socket.gethostname()} {os.getpid()}"} | more


def die_with_owner() -> None:
    """A killed run cannot stop its stage, which would then hold the GPU and DVC's locks against the next run."""
    host, _, pid = os.environ.get(OWNER, "").partition(" ")
    watched = [each for each in psutil.Process().parents()[:2] if is_dvc(each.pid)]
    try:
        watched += [psutil.Process(int(pid))] if host == socket.gethostname() else []
    except psutil.NoSuchProcess:
        os._exit(1)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in watched):
                time.sleep(0.25)
        for member in (*psutil.Process().children(recursive=True), psutil.Process()):
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        # Time enough to cancel a batch job, for a stage that catches the signal.
        time.sleep(1)
        os._exit(1)

    Thread(target=watch, daemon=True).start()


@contextmanager
def stopped_if_killed(process: Popen[Any]) -> Iterator[None]:
    """For a program that cannot watch us. A shell waits on a pipe, which closes however this process ends."""
    with Popen(["sh", "-c", f"read -r _ || kill {process.pid}"], stdin=PIPE, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.communicate(b"\n")


@contextmanager
def meanwhile(work: Callable[[], object], seconds: float) -> Iterator[None]:
    """Repeats `work` in the background for as long as the block runs."""
    finished = Event()

    def repeat() -> None:
        while not finished.wait(seconds):
            try:
                work()
            except Exception as error:
                say(f"Trying again in {seconds:g} s: {without_passwords(repr(error))[:300]}")

    thread = Thread(target=copy_context().run, args=(repeat,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def is_dvc(pid: int) -> bool:
    with suppress(psutil.Error):
        return any(Path(word).name == "dvc" for word in psutil.Process(pid).cmdline()[:3])
    return False
