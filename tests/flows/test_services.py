import json
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.request import Request, urlopen

import psutil
import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect
from servers import kill_tree, stages_running_in, wait_for

from anialign.dimensions import DIMENSIONS
from anialign.params import read_settings, write_settings
from anialign.workspace import command_environment

PARTS = [
    "validate",
    "features",
    "train_reward",
    "reward",
    "calibrate",
    "generate",
    "score",
    "mine",
    "finetune",
    "evaluate",
    "register",
]
TASKS = {*PARTS, *(f"train_reward@{name}" for name in DIMENSIONS), "finetune@gapo", "finetune@dpo", "finetune@sft"} - {
    "train_reward",
    "finetune",
}
ENDED = {"CANCELLED", "COMPLETED", "CRASHED", "FAILED"}


@contextmanager
def services(folder, free_port):
    """Yields the two addresses. On the way out: everything listened on loopback, and Ctrl-C leaves no process."""
    command = ["anialign", "up", "--prefect-port", str(free_port()), "--mlflow-port", str(free_port())]
    with psutil.Popen(command, cwd=folder, env=command_environment(), stdout=subprocess.PIPE, text=True) as up:
        try:
            yield [up.stdout.readline().split()[1] for _ in range(2)]
            family = up.children(recursive=True)
            sockets = [each for member in family for each in member.net_connections() if each.status == "LISTEN"]
            assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
        finally:
            up.send_signal(signal.SIGINT)
            status = up.wait(90)
    assert (status, psutil.wait_procs(family, 5)[1]) == (0, [])


def ask(prefect, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(f"{prefect}/api/{path}", data, {"Content-Type": "application/json"})) as answer:
        return json.load(answer)


def field(page, title):
    return page.get_by_text(f"{title} (Optional)", exact=True).locator("xpath=ancestor::*[.//*[@role='tablist']][1]")


def test_a_run_started_in_the_prefect_ui_shows_its_stages_and_reaches_the_registry(finished, browser, free_port):
    client = MlflowClient(f"sqlite:///{finished / 'mlflow.db'}")
    versions = len(client.search_model_versions("name = 'anime-generator'"))
    page = browser.new_page(viewport={"width": 1400, "height": 2400})
    with services(finished, free_port) as (prefect, mlflow):
        assert {each["name"] for each in ask(prefect, "deployments/filter", {})} == {"pipeline", "gpu", *PARTS}
        page.goto(f"{prefect}/deployments")
        page.get_by_role("link", name="pipeline", exact=True).click()
        page.get_by_role("button", name="Run", exact=True).first.click()
        page.get_by_text("Custom run").click()
        field(page, "Beta").get_by_role("tab", name="float").click()
        field(page, "Beta").get_by_role("spinbutton").fill("77")
        field(page, "Truth").get_by_role("tab", name="None").click()
        with page.expect_response(re.compile("create_flow_run")) as created:
            page.get_by_role("button", name="Submit").click()
        run = created.value.json()["id"]

        deadline = time.monotonic() + 400
        while ask(prefect, f"flow_runs/{run}")["state_type"] in ("SCHEDULED", "PENDING", "RUNNING"):
            assert time.monotonic() < deadline
            time.sleep(1)
        assert ask(prefect, f"flow_runs/{run}")["state_type"] == "COMPLETED"
        settings = read_settings(finished / "params.yaml")
        assert (settings.finetune.beta, settings.evaluate.truth, settings.finetune.steps) == (77, None, 4)

        page.goto(f"{prefect}/runs/flow-run/{run}")
        page.get_by_role("tab", name="Task Runs").click()
        for name in TASKS:
            expect(page.get_by_role("link", name=name, exact=True)).to_be_visible(timeout=30_000)
        tasks = ask(prefect, "task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})
        states = {task["name"]: task["state_name"] for task in tasks}
        assert (states["generate"], states["finetune@gapo"]) == ("Cached", "Completed")
        children = ask(prefect, "flow_runs/filter", {"deployments": {"name": {"any_": ["gpu"]}}})
        assert {(child["name"], child["work_pool_name"]) for child in children} >= {
            ("finetune@gapo", "gpu"),
            ("evaluate", "gpu"),
        }
        assert "Nothing is promoted" in ask(prefect, "artifacts/evaluation/latest")["data"]

        page.goto(f"{mlflow}/#/models")
        # MLflow greets a new browser with a dialog.
        page.add_locator_handler(page.get_by_role("dialog"), lambda dialog: dialog.get_by_label("Close").click())
        page.get_by_role("link", name="anime-generator").click()
        page.get_by_role("link", name=f"Version {versions + 1}", exact=True).click()
        expect(page.get_by_text("too few test prompts").first).to_be_visible(timeout=30_000)
        page.goto(f"{mlflow}/" + page.get_by_role("link", name="Report", exact=True).get_attribute("href"))
        expect(page.frame_locator("iframe").first.locator("h1")).to_contain_text("Nothing is promoted", timeout=30_000)
    newest = client.get_model_version("anime-generator", str(versions + 1))
    assert client.get_run(newest.run_id).data.params["finetune.beta"] == "77.0"


def test_a_port_in_use_is_named(finished, shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = shell("anialign", "up", "--prefect-port", port, cwd=finished, status=2).stderr
    assert f"Port {port} cannot be used" in refusal


@pytest.mark.slow
def test_cancelling_in_the_prefect_ui_stops_the_stage_and_the_next_run_goes_on(copied, browser, free_port):
    long = {"finetune": {"steps": 5000, "checkpoint_every": 2, "max_drift": 1e6, "validations": 0}}
    write_settings(copied / "params.yaml", read_settings(copied / "params.yaml").changed(long))
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    with services(copied, free_port) as (prefect, _):
        deployment = ask(prefect, "deployments/name/anialign/finetune")["id"]
        run = ask(prefect, f"deployments/{deployment}/create_flow_run", {})["id"]
        wait_for(lambda: any(b'"step": 3' in own.read_bytes() for own in copied.glob(".work/journals/*/events.jsonl")))
        page.goto(f"{prefect}/runs/flow-run/{run}")
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Cancel").click()
        page.get_by_role("button", name="Cancel Flow Run").click()
        wait_for(lambda: {each["state_type"] for each in ask(prefect, "flow_runs/filter", {})} <= ENDED, 120, 1)
        assert ask(prefect, f"flow_runs/{run}")["state_type"] == "CANCELLED"
        wait_for(lambda: not stages_running_in(copied), 30)

    command = ["dvc", "repro", "finetune@gapo"]
    with psutil.Popen(command, cwd=copied, env=command_environment(), stderr=subprocess.PIPE, text=True) as again:
        progress = next(line for line in again.stderr if line.startswith("training steps"))
        kill_tree(again)
    # The count is of the steps that are left.
    assert int(re.search(r"/(\d+)", progress)[1]) <= 5000 - 2
