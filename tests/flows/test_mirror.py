"""Workers that share a folder as their DVC remote."""

from contextlib import chdir
from pathlib import Path

import pytest

from anialign.flows.graph import repository
from anialign.flows.layout import lay_out_workspace
from anialign.flows.mirror import Mirror
from anialign.models.training.checkpoints import CHECKED, PAUSED, TrainingState, furthest_state, save_state

WORK = Path(".work/finetune/gapo/inputs")


@pytest.fixture
def worker(tmp_path):
    def enter(name):
        (tmp_path / name).mkdir(exist_ok=True)
        with chdir(tmp_path / name):
            lay_out_workspace()
            with repository() as repo, repo.config.edit() as config:
                config["remote"]["team"], config["core"]["remote"] = {"url": str(tmp_path / "remote")}, "team"
        return chdir(tmp_path / name)

    return enter


def save(step, suffix):
    save_state(TrainingState([], {}, [{}] * step, None), WORK, suffix)


def on_remote(tmp_path):
    return sorted(path.name for path in (tmp_path / "remote").rglob("checkpoint*"))


def test_the_remote_holds_only_the_newest_checkpoint_and_none_once_the_result_is_sent(worker, tmp_path):
    with worker("one"), Mirror("w").kept_up():
        save(75, CHECKED)
        save(100, PAUSED)
    assert on_remote(tmp_path) == ["checkpoint-000075.pt", "checkpoint-000100.paused"]
    with worker("two"), Mirror("w").kept_up():
        assert furthest_state(WORK, PAUSED).step == 100
        save(900, CHECKED)
    assert on_remote(tmp_path) == ["checkpoint-000900.pt"]

    # The first worker still has its old files. It ends the training, and is lost before it has sent the result.
    with worker("one"), pytest.raises(ConnectionError), Mirror("w").kept_up():
        assert furthest_state(WORK, CHECKED).step == 900
        for path in WORK.iterdir():
            path.unlink()
        raise ConnectionError
    assert on_remote(tmp_path) == ["checkpoint-000900.pt"]
    with worker("two"), Mirror("w").kept_up():
        for path in WORK.iterdir():
            path.unlink()
    assert on_remote(tmp_path) == []
