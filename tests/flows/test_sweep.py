import re
import signal

import pytest
from mlflow import MlflowClient
from servers import started, wait_for

from anialign.config.grid import grid
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.tasks.sweep import conclusion


def kept(folder):
    """Returns what a sweep must leave as it is."""
    paths = [*folder.glob("*.yaml"), folder / "dvc.lock", *folder.glob("artifacts/**/*"), *folder.glob("reports/*")]
    versions = MlflowClient(f"sqlite:///{folder}/mlflow.db").search_model_versions()
    return {path: path.read_bytes() for path in paths if path.is_file()}, [dict(version) for version in versions]


def test_several_keys_make_a_grid():
    trials = grid(Settings(), ["finetune.beta=null,2e3", "finetune.algorithm=sft,studio.losses:Hinge"])
    assert list(trials)[-1] == "finetune.beta=2000 finetune.algorithm=studio.losses:Hinge"
    assert [(trial.finetune.beta, trial.finetune.algorithm[:3]) for trial in trials.values()] == [
        *((None, "sft"), (None, "stu"), (2000, "sft"), (2000, "stu"))
    ]


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        ("generator.steps=4,8", "new candidates"),
        ("seed=0,1", "new candidates"),
        ("reward.weights.motion=1,2", "the reward that the trials are compared by"),
        ("finetune.validation_prompts=4,8", "the prompts that the trials are compared on"),
        ("evaluate.samples=1,2", "no setting of mining or training"),
        ("finetune=1,2", "no setting of mining or training"),
        ("finetune.bta=1,2", "Did you mean finetune.beta?"),
        ("finetune.beta=1,2 finetune.algorithm=sft,online", "means nothing to sft or online"),
        ("finetune.rank=8,0", "finetune.rank is 0"),
        ("finetune.rank=8,", "is no value"),
        ("finetune.beta=200,200.0", "given twice"),
        ("finetune.rank=4 finetune.rank=8", "given twice"),
        ("finetune.rank", "write KEY=A,B"),
    ],
)
def test_a_sweep_that_cannot_be_compared_is_refused(assignments, cause):
    with pytest.raises(UserError, match=re.escape(cause)):
        grid(Settings(), assignments.split())


def test_the_best_trial_keeps_its_motion_and_a_narrow_lead_is_not_claimed():
    def result(gains, motion=1):
        return {"gains": gains, "validation_gain": sum(gains) / len(gains), "validation_motion": motion}

    results = {
        "frozen": result([0.5] * 8, motion=0.6),
        "close": result([0.0, 0.19] * 4),
        "best": result([0.11, 0.09] * 4),
        "behind": result([0.02] * 8),
    }
    assert conclusion(results)[:-1] == [
        "Best on 8 validation prompts: best.",
        "Passed over, for keeping under 95% of the motion: frozen.",
        "Its lead may be chance over: close.",
    ]


@pytest.mark.slow
def test_a_sweep_changes_nothing_even_if_stopped_and_a_run_takes_its_adapter(copied, shell, load):
    before, command = kept(copied), ["anialign", "sweep", "finetune.steps=4,12", "mine.min_gap=0,1"]
    with started(command, copied) as process:
        wait_for(lambda: list(copied.glob(".work/finetune/gapo/*/checkpoint-*")))
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (1, False)
    assert kept(copied) == before

    # Nothing of a test prompt is there to be read.
    for prompt in load(copied / "artifacts/test_clips.json"):
        (copied / prompt["image"]).unlink()
    done = shell(*command, cwd=copied)
    assert kept(copied) == before
    assert "finetune.steps=4 mine.min_gap=0 has been trained before" in done.stderr
    assert (done.stdout.count("no usable pair"), "simulated" in done.stdout) == (2, True)
    client = MlflowClient(f"sqlite:///{copied}/mlflow.db")
    runs = {run.data.params["finetune.steps"]: run.data for run in client.search_runs(["1"], "tags.stage = 'sweep'")}
    # Training has measured the same gain, with the weights in memory.
    gain = load(copied / "artifacts/adapters/gapo/adapter.json")["validation_gain"]
    assert runs["4"].metrics["validation_gain"] == pytest.approx(gain, abs=1e-4)
    assert re.search(rf"steps=12 mine.min_gap=0 +\{runs['12'].metrics['validation_gain']:+.3f}", done.stdout)

    said = shell("anialign", "run", "finetune@gapo", "--set", "finetune.steps=12", cwd=copied).stderr
    assert "has been trained before" in said
    assert load(copied / "artifacts/adapters/gapo/adapter.json")["key"] == runs["12"].tags["adapter"]

    with (copied / "data/prompts.csv").open("a") as file:
        file.write("a girl bows,images/scene-0000.png,train\n")
    assert "Run `anialign run score` first" in shell(*command, cwd=copied, status=2).stderr
