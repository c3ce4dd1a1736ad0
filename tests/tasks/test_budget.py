"""A budget's choices, and the run that keeps to them."""

import time
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anialign.config.params import read_settings
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.flows.budgeting import BudgetedRun, budget_seconds
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.generators.spec import GeneratorSpec
from anialign.tasks.runtime.budget import Planner
from anialign.tasks.runtime.plan import Pace
from anialign.tasks.runtime.recommendation import recommendation

HOUR, PROMPTS = 3600, {"train": 300, "validation": 40, "test": 80}


def planner(**changes):
    wanted = Settings().changed({"generator": {"model": "wan2.2-5b"}} | changes)
    generator = GeneratorSpec(wanted.generator)
    return Planner(wanted, generator, PROMPTS, Pace.stated(generator))


def test_a_budget_needs_its_unit():
    assert list(map(budget_seconds, ("24h", "90m", "1.5 D", "45s", "none"))) == [86400, 5400, 129600, 45, None]
    for text in ("24", "0h", "-1h", "1,5h", "", "infh"):
        with pytest.raises(UserError, match="as in 24h"):
            budget_seconds(text)


@settings(max_examples=15)
@given(st.floats(1, 12), st.sampled_from([1, 3, 8]))
def test_a_plan_fits_its_budget_keeps_a_verdict_and_grows_with_it(multiple, devices):
    plans = replace(planner(), devices=devices)
    smaller, larger = (plans.whole_run(plans.least * multiple * factor) for factor in (1, 2))
    assert plans.total(smaller) <= plans.least * multiple
    assert (smaller["evaluate.prompts"] or PROMPTS["test"]) >= FEWEST_PROMPTS
    assert plans.total(larger) > plans.total(smaller)
    assert all((larger[name] or 1e9) >= (smaller[name] or 1e9) for name in larger)


def test_what_the_user_has_set_is_not_chosen():
    chosen = planner(generate={"candidates": 6}, finetune={"steps": 10}).whole_run(48 * HOUR)
    assert set(chosen) == {"generate.prompts", "finetune.validation_prompts", "evaluate.prompts"}


def test_candidates_that_are_paid_for_are_kept_and_cost_nothing():
    fresh, paid = planner(generate={"shortcuts": False}), {"sampled": [4] * 300}
    chosen = replace(fresh, **paid).whole_run(12 * HOUR)
    assert fresh.whole_run(12 * HOUR)["generate.prompts"] < 50
    assert (chosen["generate.prompts"], chosen["generate.candidates"]) == (None, 4)


def test_a_late_run_trains_less_and_still_has_its_verdict():
    plans = planner()
    chosen = plans.whole_run(30 * HOUR)
    verdict, training = plans.seconds(chosen, "evaluate"), plans.seconds(chosen, "finetune")
    pairs = chosen["generate.prompts"]
    on_time, late = (plans.training(verdict + share * training, chosen, pairs) for share in (1.001, 0.95))
    assert (on_time["finetune.steps"], late["finetune.validations"]) == (chosen["finetune.steps"], 1)
    assert "finetune.validations" not in on_time
    assert plans.seconds(late, "finetune") <= 0.95 * training
    assert late["finetune.most_hours"] < on_time["finetune.most_hours"] < training / HOUR
    assert plans.evaluation(0, chosen)["evaluate.prompts"] == FEWEST_PROMPTS
    assert plans.evaluation(100 * HOUR, chosen)["evaluate.prompts"] is None


def test_a_refused_budget_leaves_an_unfinished_run_to_go_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt), (stopped := BudgetedRun(Settings(), 24 * HOUR, False)).charged():
        stopped.ledger.begun.append("mine")
        raise KeyboardInterrupt
    with pytest.raises(UserError), BudgetedRun(Settings(), 24, False).charged():
        raise UserError("too small")
    resumed = BudgetedRun(Settings(), 24 * HOUR, False).ledger
    assert (resumed.begun, resumed.spent > 0) == (["mine"], True)


def trial(beta, gain):
    return {"beta": beta, "validation_gain": gain, "validation_error": 0.01, "validation_motion": 1}


@pytest.mark.parametrize(
    ("changes", "prompts", "command"),
    [
        ({}, PROMPTS, "anialign run"),
        ({"sweep": [trial(100, 0.01), trial(300, 0.04)]}, PROMPTS, "anialign run --set finetune.beta=300"),
        ({}, PROMPTS | {"test": 3}, "anialign dataset add --prompts FILE"),
        ({"pairs": 0, "prompts": 2, "sweep": []}, PROMPTS, "anialign run --pilot 16"),
        ({"pairs": 2}, PROMPTS, "anialign dataset sample --most 20 && anialign rate"),
        ({"sweep": [trial(100, -0.05)]}, PROMPTS, "anialign dataset sample --most 20 && anialign rate"),
    ],
)
def test_a_pilot_names_the_next_command(changes, prompts, command):
    report = {"prompts": 16, "pairs": 12, "sweep": [trial(100, 0.02)], "projected_seconds": {"generate": 100 * HOUR}}
    assert recommendation(report | changes, prompts, HOUR)[1] == command


@pytest.mark.slow
def test_a_budget_limits_a_run_is_not_spent_twice_and_can_be_lifted(copied, shell, load):
    def run(budget, status=0):
        changes = ("objectives={dpo: false, sft: false}", "seed=7", "finetune.steps=null")
        options = [part for change in changes for part in ("--set", change)] if budget != "none" else []
        return shell("anialign", "run", "--budget", budget, *options, cwd=copied, status=status).stderr

    clips = set(copied.glob("samples/clips/*"))
    assert "the least run that trains and judges" in run("2s", status=2)
    assert set(copied.glob("samples/clips/*")) == clips

    began, said = time.monotonic(), run("1h")
    ledger = load(copied / "reports/budget.json")
    assert ledger["finished"] and 0 < ledger["spent"] <= time.monotonic() - began + 5
    assert "of the budget of" in said
    assert (
        load(copied / "artifacts/adapters/gapo/adapter.json")["tuning"]["steps"] == ledger["chosen"]["finetune.steps"]
    )
    assert "Everything is up to date." in run("1h")
    planned = shell("anialign", "run", "--budget", "none", "--dry-run", cwd=copied).stdout
    assert "finetune in params.yaml" in planned
    assert read_settings(copied / "params.yaml").generate.candidates == ledger["chosen"]["generate.candidates"] == 8
