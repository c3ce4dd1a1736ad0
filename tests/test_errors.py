import numpy as np
import pytest
import torch

from anialign import workspace
from anialign.errors import UserError, shortage


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_running_out_of_memory_names_the_settings_that_lower_it(allocate):
    with pytest.raises((RuntimeError, MemoryError)) as error:
        allocate(2**55)
    assert "compute.offload=true" in shortage(error.value)
    assert shortage(RuntimeError("another fault")) is None


def test_no_sqlite_file_goes_on_network_storage(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert workspace.answer_log() == tmp_path / "ratings.db"
    # Nothing here is an NFS mount, so the folder's own file system is declared to be one.
    monkeypatch.setattr(workspace, "NETWORK_FILE_SYSTEMS", ("",))
    assert not workspace.answer_log().is_relative_to(tmp_path)
    with pytest.raises(UserError, match="Set MLFLOW_TRACKING_URI"):
        workspace.tracking_uri()
