"""Runs from the Prefect UI and its API, on one `anialign up`."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from own_stage import PARAMS, OwnStage
from playwright.sync_api import expect
from servers import ENDED, ask, cancel_in_the_ui, final_state, form_field, services, submit, wait_for

PIPELINE = "deployments/name/anialign/pipeline"
LATER = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}
HERE = {"on_workers": False}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, shell):
    return OwnStage(tmp_path_factory.mktemp("deployments"), shell)


@pytest.fixture(scope="module")
def prefect(shared, free_port):
    with services(shared.folder, free_port) as (address, _):
        yield address


@pytest.fixture
def workspace(shared, prefect):
    shared.reset()
    # This deployment's form is the last to follow the file.
    stored = shared.stored().model_dump(include={"seed", "finetune", "generator", "tables"})
    wait_for(lambda: stored.items() <= shown(prefect, "work").items(), 60, 0.2)
    return shared


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1400, "height": 1200}) as opened:
        yield opened


def shown(prefect, name="pipeline"):
    return ask(prefect, f"deployments/name/anialign/{name}")["parameters"]["settings"]


def runs_of(prefect, run):
    """Returns the run's task runs, and its children on the gpu pool."""
    tasks = ask(prefect, "task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})
    return tasks + ask(prefect, "flow_runs/filter", {"flow_runs": {"parent_flow_run_id": {"any_": [run]}}})


def progress(prefect, run):
    found = ask(prefect, "artifacts/filter", {"flow_runs": {"id": {"any_": [run]}}})
    return [artifact["data"] for artifact in found if artifact["type"] == "progress"]


@pytest.mark.slow
def test_a_quick_run_from_an_open_page_applies_only_what_was_changed_or_emptied(workspace, prefect, page):
    page.goto(f"{prefect}/deployments/deployment/{ask(prefect, PIPELINE)['id']}")
    page.get_by_role("button", name="Run", exact=True).first.click()
    page.get_by_text("Quick run").click()
    expect(form_field(page, "Beta").get_by_role("spinbutton")).to_have_value("55")
    form_field(page, "Beta").get_by_role("spinbutton").fill("")
    form_field(page, "Rank").get_by_role("tab", name="int").click()
    form_field(page, "Rank").get_by_role("spinbutton").fill("3")
    page.locator(".cm-content").first.click()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text('{"MQ": "motion"}')
    workspace.edit("negative_prompt: blur", "negative_prompt: noise\nseed: 9")
    wait_for(lambda: shown(prefect)["seed"] == 9, 60, 0.2)
    with page.expect_response(re.compile("create_flow_run")) as created:
        page.get_by_role("dialog").get_by_role("button", name="Run", exact=True).press("Enter")
    run = created.value.json()["id"]
    assert (final_state(prefect, run)["type"], progress(prefect, run)) == ("COMPLETED", [100])
    for settings in (workspace.seen(), workspace.stored()):
        assert (settings.seed, settings.generator.negative_prompt) == (9, "noise")
        assert (settings.finetune.beta, settings.finetune.rank, settings.tables.columns) == (None, 3, {"MQ": "motion"})


def test_a_queued_run_takes_params_as_they_are_and_one_from_the_api_changes_what_it_names(workspace, prefect):
    queued = submit(prefect, "pipeline", parameters=HERE, state=LATER)
    workspace.edit("beta: 55", "beta: 66")
    ask(prefect, f"flow_runs/{queued}/set_state", {"state": {"type": "SCHEDULED"}, "force": True})
    assert (final_state(prefect, queued)["type"], workspace.seen().finetune.beta) == ("COMPLETED", 66)

    partial = submit(prefect, "pipeline", parameters=HERE | {"settings": {"finetune": {"rank": 3}}})
    assert final_state(prefect, partial)["type"] == "COMPLETED"
    seen = workspace.seen()
    assert (seen.finetune.rank, seen.finetune.beta, seen.generator.negative_prompt) == (3, 66, "blur")


def test_a_workers_refusal_is_on_the_runs_own_page_and_its_settings_do_not_stay(workspace, prefect, page):
    workspace.make("refuse")
    run = submit(prefect, "pipeline", parameters={"settings": {"seed": 4}})
    state = final_state(prefect, run)
    assert (state["type"], workspace.seen().seed, workspace.params.read_text()) == ("FAILED", 4, PARAMS)
    page.goto(f"{prefect}/runs/flow-run/{run}")
    for words in ("prompts.csv, line 7: no such image", "params.yaml is back at seed=0"):
        expect(page.get_by_text(words)).to_be_visible(timeout=30_000)
    expect(page.get_by_text("Traceback")).to_have_count(0)
    assert "work refused its input" in state["message"]


def test_submissions_during_a_run_are_taken_and_a_cancelled_stage_shows_as_far_as_it_got(workspace, prefect, page):
    workspace.make("hold")
    run = submit(prefect, "pipeline", parameters={"settings": {"seed": 4}})
    workspace.wait_until_begun()
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: submit(prefect, "work", state=LATER), range(24)))) == 24

    wait_for(lambda: progress(prefect, run) == [30], 60, 0.5)
    cancel_in_the_ui(page, prefect, run)
    assert final_state(prefect, run)["type"] == "CANCELLED"
    wait_for(lambda: {each["state_type"] for each in runs_of(prefect, run)} <= ENDED, 60, 0.5)
    assert {each["state_type"] for each in runs_of(prefect, run)} == {"CANCELLED"}
    assert (progress(prefect, run), workspace.params.read_text()) == ([30], PARAMS)


def set_by_hand(prefect):
    """Sets on the deployment `work` what its page lets a user set. Returns a function that reads it all back."""
    deployment = ask(prefect, "deployments/name/anialign/work")
    path, parameters = f"deployments/{deployment['id']}", deployment["parameters"] | HERE
    parameters["settings"]["mine"]["min_gap"] = 0.3
    changes = {"tags": ["nightly"], "concurrency_limit": 1, "description": "Ours.", "parameters": parameters}
    changes["job_variables"] = deployment["job_variables"] | {"env": {"A": "b"}}
    ask(prefect, path, changes, "PATCH")
    ask(prefect, f"{path}/schedules", [{"schedule": {"cron": "0 3 1 1 *"}, "active": True}])
    ask(prefect, f"{path}/pause_deployment", {})

    def read(address):
        now = ask(address, path)
        kept = [now[key] for key in ("paused", "tags", "description", "job_variables")]
        schedules = [(each["id"], each["schedule"]["cron"]) for each in now["schedules"]]
        form = now["parameters"]["on_workers"], now["parameters"]["settings"]["mine"]["min_gap"]
        return *kept, schedules, now["global_concurrency_limit"]["limit"], form

    assert (read(prefect)[0], len(read(prefect)[4])) == (True, 1)
    return read


def test_the_forms_follow_a_file_that_was_missing_or_broken_and_schedules_stay(workspace, prefect):
    read = set_by_hand(prefect)
    before = read(prefect)
    for broken in (None, "", "finetune: {beta"):
        workspace.params.unlink() if broken is None else workspace.params.write_text(broken)
        # The file is looked at each second.
        time.sleep(2.2)
        assert shown(prefect)["finetune"]["beta"] == 55
    workspace.params.write_text("seed: 9\n")
    wait_for(lambda: shown(prefect, "work")["seed"] == 9, 60, 0.2)
    assert read(prefect) == before


@pytest.mark.slow
def test_what_was_set_on_a_deployment_outlasts_a_restart(tmp_path, shell, free_port):
    workspace = OwnStage(tmp_path, shell)
    with services(tmp_path, free_port) as (prefect, _):
        read = set_by_hand(prefect)
        before = read(prefect)
    workspace.edit("beta: 55", "beta: 66")
    with services(tmp_path, free_port) as (prefect, _):
        assert (read(prefect), shown(prefect)["finetune"]["beta"]) == (before, 66)


@pytest.mark.slow
def test_a_cancelled_run_can_be_retried_with_its_own_settings(workspace, prefect):
    workspace.make("hold")
    run = submit(prefect, "pipeline", parameters=HERE | {"settings": {"seed": 4}})
    workspace.wait_until_begun()
    ask(prefect, f"flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})
    # The worker has the last word, once the run's process has gone.
    wait_for(lambda: "cancelled successfully" in final_state(prefect, run)["message"], 60, 0.5)
    assert workspace.stored().seed == 0
    workspace.reset()
    ask(prefect, f"flow_runs/{run}/set_state", {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}})
    assert (final_state(prefect, run)["type"], workspace.stored().seed) == ("COMPLETED", 4)


@pytest.mark.slow
def test_a_workers_progress_and_refusal_reach_the_terminal(workspace, prefect, shell):
    workspace.make("refuse")
    command = "anialign", "run", "--on-workers", "--set", "seed=4"
    said = shell(*command, cwd=workspace.folder, status=2, PREFECT_API_URL=f"{prefect}/api").stderr
    assert "  steps: 3/10, 0:00:07 left\n  prompts.csv, line 7: no such image\n" in said
    assert (workspace.seen().seed, workspace.params.read_text()) == (4, PARAMS)
