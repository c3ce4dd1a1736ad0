import mlflow
import pytest

from anialign.errors import UserError
from anialign.registry import Registered


@pytest.fixture
def model(tmp_path):
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path / 'mlflow.db'}")
    model = Registered("model")
    model.client.create_registered_model("model")
    for _ in range(3):
        model.client.create_model_version("model", str(tmp_path))
    return model


def test_the_alias_follows_the_gate_and_a_decision_by_hand_outranks_it(model):
    def champion():
        return model.champion() and int(model.champion().version)

    assert [model.judge("1", True), model.judge("2", True), model.judge("3", False)] == [True, True, False]
    # It has since lost a blind study, say.
    assert (model.judge("2", False), champion()) == (False, 1)
    model.approve("3")
    assert (model.judge("3", False), champion()) == (True, 3)
    model.roll_back()
    assert (model.judge("3", True), champion()) == (False, 1)
    model.roll_back()
    assert champion() is None
    with pytest.raises(UserError, match=r"no version 9\. It has: 1, 2, 3"):
        model.approve("9")
