import re
import socket

import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect
from servers import ask, final_state, form_field, services

from anialign.config.dimensions import DIMENSIONS
from anialign.config.params import read_settings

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


@pytest.mark.slow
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
        form_field(page, "Beta").get_by_role("tab", name="float").click()
        form_field(page, "Beta").get_by_role("spinbutton").fill("77")
        form_field(page, "Truth").get_by_role("tab", name="None").click()
        with page.expect_response(re.compile("create_flow_run")) as created:
            page.get_by_role("button", name="Submit").click()
        run = created.value.json()["id"]

        assert final_state(prefect, run)["type"] == "COMPLETED"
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
        verdict = ask(prefect, "artifacts/evaluation/latest")["data"]
        assert "Nothing is promoted" in verdict
        assert f"({mlflow}/#/models/anime-generator/versions/{versions + 1})" in verdict
        assert not {"finetune@online", "finetune@plugin"} & set(states)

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
    assert client.get_run(newest.tags["training_run"]).info.run_name.startswith("finetune@gapo #2 min_gap=0 beta=77")


def test_a_port_in_use_is_named(finished, shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = shell("anialign", "up", "--prefect-port", port, cwd=finished, status=2).stderr
    assert f"Port {port} cannot be used" in refusal
