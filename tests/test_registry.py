import mlflow
import pytest

from anialign.errors import UserError
from anialign.workspace.registry import Registered


@pytest.fixture
def model(tmp_path):
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path / 'mlflow.db'}")
    model = Registered("model")
    model.client.create_registered_model("model")
    for _ in range(3):
        model.client.create_model_version("model", str(tmp_path))
    return model


FAILS = ["no clear gain"]


def champion(model):
    return model.champion() and int(model.champion().version)


def test_the_alias_follows_the_gate_and_a_decision_by_hand_outranks_it(model):
    assert [model.judge("1", []), model.judge("2", []), model.judge("3", FAILS)] == [None, None, "no clear gain"]
    # It has since lost a blind study, say.
    assert (model.judge("2", FAILS), champion(model)) == ("no clear gain", 1)
    model.approve("3")
    assert (model.judge("3", FAILS), champion(model)) == (None, 3)
    model.roll_back()
    assert (model.judge("3", []), champion(model)) == ("it was rolled back by hand", 1)
    model.roll_back()
    assert champion(model) is None
    with pytest.raises(UserError, match=r"no version 9\. It has: 1, 2, 3"):
        model.approve("9")


def test_only_a_new_version_displaces_one_that_was_chosen_by_hand(model):
    model.judge("1", FAILS)
    model.judge("2", FAILS)
    model.approve("1")
    assert (model.judge("2", []), champion(model)) == ("version 1 was chosen by hand", 1)
    assert (model.judge("3", []), champion(model)) == (None, 3)


@pytest.mark.parametrize(("moved_to", "judged", "objections"), [(1, "2", []), (None, "2", []), (3, "3", FAILS)])
def test_an_alias_moved_in_mlflow_stays_where_it_was_put(model, moved_to, judged, objections):
    for number, own in (("1", []), ("2", []), ("3", FAILS)):
        model.judge(number, own)
    if moved_to:
        model.client.set_registered_model_alias("model", "champion", str(moved_to))
    else:
        model.client.delete_registered_model_alias("model", "champion")
    for _ in range(2):
        model.judge(judged, objections)
        assert champion(model) == moved_to


def test_simulated_work_neither_takes_nor_inherits_the_alias_from_real_work(model):
    for number, ratings in (("1", "simulated"), ("2", "simulated")):
        model.tag(number, ratings=ratings)
    assert model.judge("1", []) is None
    model.tag("3", ratings="people")
    assert model.judge("3", []) is None
    assert (model.judge("2", []), champion(model)) == ("its ratings are simulated, and those of version 3 are not", 3)
    model.judge("3", FAILS)
    assert champion(model) is None
    assert model.judge("2", [])


def test_a_description_from_release_0_1_stops_claiming_the_alias(model):
    model.judge("1", [])
    model.client.update_model_version("model", "1", "GAPO is promoted: it wins.")
    model.roll_back()
    assert model.version("1").description == "GAPO passes the gate: it wins."
