"""Real servers on loopback, for the length of a test."""

import json
import signal
import socket
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import psutil

from anialign.workspace import command_environment
from anialign.workspace.processes import stop_trees

ENDED = {"CANCELLED", "COMPLETED", "CRASHED", "FAILED"}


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


@contextmanager
def services(folder, free_port, *options):
    """Yields the two addresses. On the way out: everything listened on loopback, and Ctrl-C leaves no process."""
    command = ["anialign", "up", "--prefect-port", str(free_port()), "--mlflow-port", str(free_port()), *options]
    with psutil.Popen(command, cwd=folder, env=command_environment(), stdout=subprocess.PIPE, text=True) as up:
        try:
            yield [up.stdout.readline().split()[1] for _ in range(2)]
            family = up.children(recursive=True)
            assert {each.laddr.ip for member in family for each in _listening(member)} == {"127.0.0.1"}
        finally:
            up.send_signal(signal.SIGINT)
            status = up.wait(90)
    assert (status, survivors(family)) == (0, [])


@contextmanager
def started(command, folder, **variables):
    """Starts a command as a terminal would: in a process group of its own, which Ctrl-C reaches."""
    with subprocess.Popen(
        command,
        cwd=folder,
        env=command_environment() | variables,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            yield process
        finally:
            stop_trees([process])


def ask(prefect, path, body=None, method=None):
    data = None if body is None else json.dumps(body).encode()
    request = Request(f"{prefect}/api/{path}", data, {"Content-Type": "application/json"}, method=method)
    with urlopen(request) as answer:
        return json.loads(answer.read() or "null")


def submit(prefect, name, **body):
    deployment = ask(prefect, f"deployments/name/anialign/{name}")["id"]
    return ask(prefect, f"deployments/{deployment}/create_flow_run", body)["id"]


def final_state(prefect, run):
    wait_for(lambda: ask(prefect, f"flow_runs/{run}")["state_type"] in ENDED, 400, 0.5)
    return ask(prefect, f"flow_runs/{run}")["state"]


def form_field(page, title):
    return page.get_by_text(f"{title} (Optional)", exact=True).locator("xpath=ancestor::*[.//*[@role='tablist']][1]")


def cancel_in_the_ui(page, prefect, run):
    page.goto(f"{prefect}/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("button", name="Cancel Flow Run").click()


def flow_states(folder):
    with closing(sqlite3.connect(folder / ".work/prefect/prefect.db")) as database:
        return [state for (state,) in database.execute("SELECT state_type FROM flow_run ORDER BY created")]


def survivors(family):
    """Returns those of the processes that do not end."""

    def lives(member):
        with suppress(psutil.NoSuchProcess):
            return member.is_running() and member.status() != psutil.STATUS_ZOMBIE

    with suppress(AssertionError):
        wait_for(lambda: not any(map(lives, family)), 40)
    return list(filter(lives, family))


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


def claimants(folder):
    """Returns the ids of the processes that hold a claim on a stage's work in the workspace."""
    claims = {str(path.stat().st_ino) for path in folder.glob(".work/claims/*") if path.exists()}
    locks = [line.split() for line in Path("/proc/locks").read_text().splitlines() if "->" not in line]
    return {int(lock[4]) for lock in locks if lock[5].rpartition(":")[2] in claims}


def _listening(process):
    with suppress(psutil.NoSuchProcess):
        return [each for each in process.net_connections() if each.status == "LISTEN"]
    return []


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
