"""The manual's commands for team servers and workers, between two network namespaces. It needs root, and iproute2."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from servers import Servers, wait_for

pytestmark = pytest.mark.slow
OFFICE, NODE = "192.0.2.1", "192.0.2.2"
MANUAL = (Path(__file__).parents[2] / "docs/workers.md").read_text()


@pytest.fixture
def hosts():
    """Yields the words that run a command on each of two hosts, which reach nothing but each other."""
    names = [f"anialign-{name}-{os.getpid()}" for name in ("office", "node")]
    with ExitStack() as stack:
        for name in names:
            if not shutil.which("ip") or subprocess.call(["ip", "netns", "add", name]):
                pytest.skip("no network namespace can be made here")
            stack.callback(subprocess.call, ["ip", "netns", "delete", name])
        commands = [f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}"]
        for name, address in zip(names, (OFFICE, NODE), strict=True):
            steps = f"address add {address}/24 dev wire", "link set wire up", "link set lo up"
            commands += [f"-netns {name} {step}" for step in steps]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield [("ip", "netns", "exec", name) for name in names]


def documented(words):
    """Returns the manual's command with these words. SQLite and a folder stand in for PostgreSQL and S3."""
    [line] = [line for line in re.findall(r"^\$ ((?:.*\\\n)*.*)", MANUAL, re.MULTILINE) if words in line]
    line = re.sub(r"PREFECT_SERVER_DATABASE_CONNECTION_URL=\S+", "", line)
    line = re.sub(r"postgresql\+psycopg2://\S+", "sqlite:///team.db", line).replace("s3://studio/mlflow", "stored")
    return re.sub(r"\w+\.studio", OFFICE, line).replace("/scratch/anialign", "scratch")


def test_another_host_reaches_the_documented_servers_and_its_worker_runs_a_stage(hosts, copied, shell, tmp_path):
    (office, node), export = hosts, documented("export PREFECT_API_URL=http")

    def fetched(address, *options):
        return subprocess.run([*node, "curl", "-sf", *options, address], capture_output=True, text=True).stdout

    with Servers(tmp_path) as servers:
        servers.variables |= {"PREFECT_HOME": str(tmp_path / "prefect"), "HF_HUB_OFFLINE": "1"}
        servers.start("prefect", *office, "bash", "-c", documented("prefect server start"))
        servers.start("mlflow", *office, "bash", "-c", documented("mlflow server"), MLFLOW_WORKERS="1")
        prefect, mlflow = f"http://{OFFICE}:4200", f"http://{OFFICE}:5000"
        wait_for(lambda: fetched(f"{prefect}/api/health") and fetched(f"{mlflow}/health"), pause=1)
        servers.start("up", *office, "bash", "-c", f"{export}; {documented('anialign up')}", cwd=copied)
        wait_for(lambda: b"Ctrl-C stops" in (tmp_path / "up.log").read_bytes())
        servers.start("worker", *node, "bash", "-c", f"{export}; {documented('anialign worker')}")

        run = f"{export}; anialign run generate --on-workers --set generate.candidates=5"
        shell(*office, "bash", "-c", run, cwd=copied, **servers.variables)

        assert "candidates" in (tmp_path / "worker.log").read_text()
        # What a browser on the other host asks for: where Prefect's page finds its API, and MLflow's lists.
        assert json.loads(fetched(f"{prefect}/ui-settings"))["api_url"] in (f"{prefect}/api", "/api")
        search = ["-H", f"Origin: {mlflow}", "--json", '{"max_results": 9}']
        listed = fetched(f"{mlflow}/ajax-api/2.0/mlflow/experiments/search", *search)
        assert len(json.loads(listed)["experiments"]) > 1
