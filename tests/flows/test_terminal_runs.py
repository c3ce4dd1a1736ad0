"""What a run from the terminal leaves in params.yaml and in Prefect, however it ends."""

import os
import signal

import psutil
import pytest
from own_stage import PARAMS, OwnStage
from servers import flow_states, kill_tree, started, survivors

RUN = ["anialign", "run", "work", "--set", "finetune.beta=77", "--set", "mine.min_gap=0.5"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory, shell):
    return OwnStage(tmp_path_factory.mktemp("terminal"), shell)


@pytest.fixture
def workspace(shared):
    shared.reset()
    return shared


def test_a_refused_run_leaves_params_as_they_were(workspace, shell):
    workspace.make("refuse")
    said = shell(*RUN, cwd=workspace.folder, status=2).stderr
    assert (workspace.seen().finetune.beta, workspace.params.read_text()) == (77, PARAMS)
    assert "params.yaml is back at mine.min_gap=0.02, finetune.beta=55" in said


def test_settings_that_init_refuses_do_not_stay_in_a_workspace(workspace, shell):
    shell("anialign", "init", workspace.folder, "--set", "evaluate.truth=nobody:nothing", status=2)
    assert workspace.params.read_text() == PARAMS


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)]
)
def test_an_interrupted_run_takes_back_its_settings_and_no_edit_made_meanwhile(workspace, send, number):
    workspace.make("hold")
    with started(RUN, workspace.folder) as run:
        workspace.wait_until_begun()
        workspace.edit("min_gap: 0.5", "min_gap: 0.25")
        workspace.edit("seed: 0", "seed: 9")
        family = psutil.Process(run.pid).children(recursive=True)
        send(run.pid, number)
        said = run.stderr.read()
    stored = workspace.stored()
    assert (stored.finetune.beta, stored.mine.min_gap, stored.seed) == (55, 0.25, 9)
    assert ("back at finetune.beta=55" in said, "Traceback" in said) == (True, False)
    if number != signal.SIGKILL:
        assert (run.returncode, flow_states(workspace.folder)[-1]) == (1, "CANCELLED")
    else:
        (workspace.folder / "hold").unlink()
    assert survivors(family) == []


@pytest.mark.slow
def test_after_a_power_cut_the_next_run_takes_the_settings_back(workspace, shell):
    workspace.make("hold")
    with started(RUN, workspace.folder) as run:
        workspace.wait_until_begun()
        run.send_signal(signal.SIGSTOP)
        for member in psutil.Process(run.pid).children():
            kill_tree(member)
        run.kill()
    assert workspace.stored().finetune.beta == 77
    (workspace.folder / "hold").unlink()
    assert "back at" in shell("anialign", "run", cwd=workspace.folder).stderr
    assert workspace.seen().finetune.beta == 55


def test_a_finished_run_keeps_its_settings_and_an_edit_made_meanwhile_is_not_taken_as_done(workspace, shell):
    workspace.make("hold")
    with started(RUN, workspace.folder) as run:
        workspace.wait_until_begun()
        workspace.edit("seed: 0", "seed: 9")
        (workspace.folder / "hold").unlink()
        assert run.wait() == 0
    assert (workspace.stored().finetune.beta, workspace.stored().seed, workspace.seen().seed) == (77, 9, 0)
    assert shell("anialign", "run", "--dry-run", cwd=workspace.folder).stdout == "work: seed in params.yaml\n"


def test_a_dry_run_never_writes_params_so_no_interruption_can_leave_its_settings(workspace, shell):
    shell("anialign", "init", workspace.folder)
    shell("dvc", "repro", cwd=workspace.folder)
    files = [workspace.folder / name for name in ("params.yaml", "data.dvc", "dvc.lock")]
    written = [path.stat().st_mtime_ns for path in files]
    planned = shell("anialign", "run", "--dry-run", "--set", "finetune.beta=77", cwd=workspace.folder).stdout
    assert (planned, [path.stat().st_mtime_ns for path in files]) == ("work: finetune in params.yaml\n", written)
