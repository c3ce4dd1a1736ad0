"""Real servers on loopback, for the length of a test."""

import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import psutil

from anialign.processes import stop_trees
from anialign.workspace import command_environment


class Servers(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.variables = folder, {}

    def start(self, name, *command, port=None, cwd=None, user=None, **variables):
        log = self.enter_context((self.folder / f"{name}.log").open("wb"))
        environment = command_environment() | self.variables | variables
        process = subprocess.Popen(
            list(map(str, command)), cwd=cwd or self.folder, env=environment, stdout=log, stderr=log, user=user
        )
        self.callback(stop_trees, [process])
        if port:
            wait_for(lambda: process.poll() is not None or _listens(port))
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()
        return process


def wait_for(condition, seconds=300, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return found


def kill_tree(process):
    for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def stages_running_in(folder):
    found = psutil.process_iter(["cwd", "cmdline"])
    return [
        each
        for each in found
        if each.info["cwd"] == str(folder) and {"stage", "repro"} & set(each.info["cmdline"] or ())
    ]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
