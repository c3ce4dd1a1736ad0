"""Child processes: stopping them with all that they started, and making sure that none outlives its run."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from subprocess import PIPE, Popen
from threading import Event, Thread
from typing import Any

import psutil

from anialign.config.environment import KEEP_FREED_MEMORY
from anialign.errors import without_passwords
from anialign.io.progress import say
from anialign.workspace import command_environment

OWNER = "ANIALIGN_OWNER"
# A full-size training state is some gigabytes, often on network storage. Only a process that hangs waits this long.
GRACE_SECONDS = 240
PINNED_DVC = "anialign.flows.pinned_dvc"


def stop_trees(processes: Sequence[Popen[Any]]) -> None:
    """Ask the processes and their descendants to stop, and kill those that have not after `GRACE_SECONDS`."""
    family = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.poll() is None:
                family += [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    stop_processes(family)
    for process in processes:
        process.wait()


def stop_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    # psutil.wait_procs would take a child's exit status, and its Popen would then report 0.
    deadline = time.monotonic() + GRACE_SECONDS
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def child_environment(**more: str) -> dict[str, str]:
    """Return the environment for a stage's process that must not outlive this one."""
    return KEEP_FREED_MEMORY | command_environment() | {OWNER: f"{socket.gethostname()} {os.getpid()}"} | more


def die_with_owner() -> None:
    """End this stage when its run dies, or it would hold the GPU and DVC's locks against the next run."""
    host, _, pid = os.environ.get(OWNER, "").partition(" ")
    watched = [parent for parent in psutil.Process().parents()[:2] if is_dvc(parent.pid)]
    try:
        watched += [psutil.Process(int(pid))] if host == socket.gethostname() else []
    except psutil.NoSuchProcess:
        os._exit(1)

    def watch() -> None:
        while all(map(_is_alive, watched)):
            time.sleep(0.25)
        for member in (*psutil.Process().children(recursive=True), psutil.Process()):
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    Thread(target=watch, daemon=True).start()


@contextmanager
def run_if_killed(*command: str) -> Iterator[None]:
    """Have `command` run if this process dies inside the block. A shell waits on a pipe, which any death closes."""
    with Popen(["sh", "-c", 'read -r _ || exec "$@"', "sh", *command], stdin=PIPE, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.communicate(b"\n")


@contextmanager
def periodically(work: Callable[[], object], seconds: float) -> Iterator[None]:
    """Repeat `work` in the background for as long as the block runs."""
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


def seconds_since_start() -> float:
    return time.time() - psutil.Process().create_time()


def is_dvc(pid: int) -> bool:
    with suppress(psutil.Error):
        return any(Path(word).name in ("dvc", PINNED_DVC) for word in psutil.Process(pid).cmdline()[:3])
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
