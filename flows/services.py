"""`anialign up`: Prefect's server and workers and MLflow's server, on loopback, until interrupted."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import httpx

from anialign import workspace
from anialign.config.params import read_edited_settings, read_settings
from anialign.config.settings import Settings
from anialign.errors import Interrupted, RunError, UserError, without_passwords
from anialign.flows.pending_settings import put_back_abandoned
from anialign.flows.preparation import configure_prefect
from anialign.flows.upgrade import upgrade_workspace
from anialign.io.files import write_text
from anialign.io.progress import say
from anialign.tasks.runtime.delivery import experiment_id, reaching_mlflow
from anialign.tasks.runtime.interruption import interruptible
from anialign.tasks.runtime.links import runs_page
from anialign.workspace.locking import exclusive_run
from anialign.workspace.processes import stop_trees

HOST = "127.0.0.1"
LOGS = workspace.WORK / "logs"
START_SECONDS = 300


class Services(ExitStack):
    """Child processes, stopped in reverse order so that a run can still report to the server as it ends."""

    def __init__(self) -> None:
        super().__init__()
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *arguments: str, **environment: str) -> None:
        LOGS.mkdir(parents=True, exist_ok=True)
        self.running[name] = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=self.enter_context((LOGS / f"{name}.log").open("wb")),
            stderr=subprocess.STDOUT,
            env=workspace.command_environment() | environment,
            start_new_session=True,
        )
        self.callback(stop_trees, [self.running[name]])

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                raise RunError(f"{name} stopped with exit status {process.returncode}. See {LOGS / name}.log.")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise RunError(f"The servers did not answer within {START_SECONDS} s. See {LOGS}/.")
            time.sleep(0.5)


def serve(prefect_port: int, mlflow_port: int, gpu_worker: bool) -> None:
    """Run the servers and workers. A server that the environment already names is used, and not started."""
    with suppress(UserError), exclusive_run():
        put_back_abandoned()
        upgrade_workspace()
    settings = read_settings(workspace.PARAMS)
    configure_prefect()
    with suppress(Interrupted), interruptible(), Services() as services:
        say("Starting Prefect and MLflow…")
        addresses = {
            "Prefect": os.environ.get("PREFECT_API_URL") or _start_prefect(services, prefect_port),
            "MLflow": os.environ.get("MLFLOW_TRACKING_URI") or _start_mlflow(services, mlflow_port),
        }
        for name, address in (("prefect", addresses["Prefect"] + "/api"), ("mlflow", addresses["MLflow"])):
            if name in services.running:
                services.wait_until(partial(_answers, f"{address}/health"))
        # Only now: importing Prefect fixes the address that it talks to.
        from anialign.flows.deployments import POOLS, create_pools, deploy

        try:
            create_pools()
            for pool in POOLS if gpu_worker else POOLS[:1]:
                services.start(f"{pool}-worker", *_worker(pool))
            deploy(settings)
        except (httpx.HTTPError, RuntimeError) as error:
            raise RunError(
                without_passwords(f"{addresses['Prefect']} did not take the deployments: {error}")
            ) from error
        for name, address in addresses.items():
            print(f"{name}: {without_passwords(address)}", flush=True)
        _print_pages(addresses, serves_mlflow="mlflow" in services.running)
        say("Ctrl-C stops them all.")
        _follow_params(services, settings, deploy)


def _print_pages(addresses: dict[str, str], serves_mlflow: bool) -> None:
    prefect, mlflow = (without_passwords(address).rstrip("/").removesuffix("/api") for address in addresses.values())
    if serves_mlflow:
        write_text(workspace.MLFLOW_ADDRESS, mlflow)
    pages = {"Start a run": f"{prefect}/deployments", "Pipeline runs": f"{prefect}/runs"}
    # The tracking address may be that of a database, which has no pages.
    if mlflow.startswith("http"):
        with suppress(RunError), reaching_mlflow() as client:
            pages["Metrics"] = f"{mlflow}/{runs_page(experiment_id(client))}"
        pages["Registry"] = f"{mlflow}/#/models"
    print("\n".join(f"  {title:13}  {page}" for title, page in pages.items()), flush=True)


def _follow_params(services: Services, deployed: Settings | None, deploy: Callable[[Settings], None]) -> None:
    """Keep the forms in step with params.yaml, for as long as the services run."""
    seen = deployed
    while True:
        time.sleep(1)
        services.check()
        try:
            before, seen = seen, read_edited_settings(workspace.PARAMS)
            # A half-written file can be valid, so it has to read the same twice.
            if before == seen != deployed:
                deployed = None
                deploy(seen)
                deployed = seen
        except UserError:
            # A file that is being edited is left for a run to complain about.
            seen = None
        except Exception as error:
            say(f"The forms are behind params.yaml. Trying again: {without_passwords(repr(error))[:300]}")


def work(folder: Path) -> None:
    """Replace this process with a worker of the `gpu` pool."""
    if "PREFECT_API_URL" not in os.environ:
        raise UserError("Set PREFECT_API_URL to the server that the worker is to serve.")
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    configure_prefect()
    environment = workspace.command_environment() | {workspace.WORKER_HOME: str(Path.cwd())}
    os.execve(sys.executable, [sys.executable, "-m", *_worker("gpu")], environment)


def _worker(pool: str) -> list[str]:
    return ["prefect", "worker", "start", "--pool", pool, "--type", "process", "--limit", "1"]


def _start_prefect(services: Services, port: int) -> str:
    address = _claim(port, "--prefect-port")
    os.environ["PREFECT_API_URL"] = f"{address}/api"
    services.start(
        "prefect",
        *("anialign.flows.prefect_server", "server", "start", "--host", HOST, "--port", str(port)),
        # By default any web page that the user opens could call the API, and so start processes here.
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS=address,
        PREFECT_SERVER_UI_API_URL="/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(Path(os.environ["PREFECT_HOME"]) / "ui"),
    )
    return address


def _start_mlflow(services: Services, port: int) -> str:
    address = _claim(port, "--mlflow-port")
    services.start(
        "mlflow",
        *("mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1", "--no-serve-artifacts"),
        *("--backend-store-uri", workspace.tracking_uri()),
        # Its job queue serves features that are not used here, and starts a process for each.
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )
    return address


def _claim(port: int, option: str) -> str:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Set another with {option}."
        ) from error
    return f"http://{HOST}:{port}"


def _answers(url: str) -> bool:
    with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=5):
        return True
    return False
