"""`anialign generate`, and the registered model that takes the same options."""

import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from typer import Typer
from typer.testing import CliRunner

from anialign import Condition, Generator, Reward, UserError
from anialign.cli.generation import generate
from anialign.io.video import read_frames
from anialign.models.sampling.store import SampleStore

SPRITE_WAN = Path(__file__).parents[2] / "benchmarks/sprite-wan"
QUICK = ("--set", "generator.steps=2")


def run(*arguments):
    app = Typer()
    app.command()(generate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def shot(drawn, tmp_path, monkeypatch):
    """A start image and its prompt, as arguments, in a folder that is no workspace."""
    monkeypatch.chdir(tmp_path)
    _, prompt, image = drawn()
    return image, "--prompt", prompt


def test_best_of_keeps_the_seed_that_the_reward_prefers(shot, monkeypatch):
    reward = Reward.of({"dark": lambda samples: [1 - sample.frames.mean() / 255 for sample in samples]})
    monkeypatch.setattr(Reward, "load", lambda _: reward)
    result = run(*shot, "--out", "best.mp4", "--seed", 5, "--best-of", 4, "--reward", "dark", *QUICK)
    takes = Generator(steps=2).sample([Condition(shot[2], shot[0])] * 4, range(5, 9))
    darkest = np.argmin([take.frames.mean() for take in takes])
    assert darkest, "the first seed would also be kept by no choice at all"
    assert np.array_equal(read_frames(Path("best.mp4")), takes[darkest].frames)
    assert result.stdout == "best.mp4\n"
    assert f"seed {5 + darkest} is the best of 4" in result.stderr
    assert not list(Path().glob(".*"))


def test_a_table_in_betweens_and_lists_its_clips_so_that_they_can_be_scored(shot, drawn):
    first, last = shot[0].name, drawn(7)[2].name
    Path("shots.csv").write_text(
        f"prompt,image,last_image,Seed,out\nruns,{first},,,\nruns,{first},{last},{2**64 - 1},b.mp4\n"
    )
    sampler = {"model": str(SPRITE_WAN), "width": 64, "height": 64, "frames": 9, "steps": 2}
    result = run("shots.csv", "--out", "takes", "--seed", 3, "--set", f"generator={sampler}")
    listed = pd.read_csv("takes/clips.csv", keep_default_na=False)
    assert listed[["clip", "image", "last_image", "seed"]].values.tolist() == [
        ["0001-scene-4.mp4", f"../{first}", "", 3],
        ["b.mp4", f"../{first}", f"../{last}", 2**64 - 1],
    ]
    assert sorted(file.name for file in Path("takes").iterdir()) == [*listed["clip"], "clips.csv"]
    assert "left out" not in result.stderr
    [expected] = Generator(**sampler).sample(Condition("runs", first, last), 2**64 - 1)
    assert np.array_equal(read_frames(Path("takes/b.mp4")), expected.frames)


def test_an_interrupted_command_goes_on_from_the_clips_that_it_has(shot, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(*shot, "--out", "clip.mp4", *QUICK)
    monkeypatch.setattr(SampleStore, "sample_batch", lambda *_, **__: pytest.fail("it sampled again"))
    run(*shot, "--out", "clip.mp4", *QUICK)
    assert read_frames(Path("clip.mp4")).shape == (9, 64, 64, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "4.mp4"], "4.mp4 is there already.*--overwrite"),
        (["--out", "clip.gif"], "written as MP4"),
        (["--out", "4.mp4/clip.mp4"], "4.mp4 is a file"),
        (["--last-image", "scene-4.png"], "cel-tiny takes no last frame.*wan2.2-a14b"),
        (["--last-image", "gone.png"], "gone.png: no such file"),
        (["--strength", 0.5], "would scale an adapter, and there is none"),
        (["--strength", "nan"], "number as the strength"),
        (["--seed", 2**64], "64 bits"),
        (["--base", "--version", 1], "Give one of them"),
        (["--version", 1], "no registry here"),
        (["--adapter", "gone"], "gone"),
        (["--reward", "small"], "Add --best-of"),
        (["--set", "finetune.beta=3"], "finetune.beta: `anialign generate` does not use it"),
        (["--set", "generator.stpes=3"], "Did you mean generator.steps"),
    ],
)
def test_bad_input_is_refused_before_any_weights_load(shot, monkeypatch, arguments, cause):
    monkeypatch.setattr(SampleStore, "encode", lambda *_: pytest.fail("it began to sample"))
    before = sorted(Path().iterdir())
    with pytest.raises(UserError, match=cause):
        run(*shot, "--out", "clip.mp4", *arguments)
    assert sorted(Path().iterdir()) == before


def test_every_bad_row_of_a_table_is_named(shot):
    rows = "a,scene-4.png,1.5,", "a,gone.png,,", ",scene-4.png,,", "a,,,", "a,scene-4.png,,0", "a,scene-4.png,,"
    Path("shots.csv").write_text("\n".join(["prompt,image,seed,best_of", *rows]))
    with pytest.raises(UserError) as refusal:
        run("shots.csv", "--out", "takes")
    causes = "seed is '1.5'", "gone.png: no such file", "prompt is empty", "needs a first frame", "best_of is '0'"
    for number, (line, cause) in enumerate(zip(str(refusal.value).splitlines(), causes, strict=True), 2):
        assert line.startswith(f"shots.csv, line {number}: ")
        assert cause in line
    assert not Path("takes").exists()


def test_a_workspace_uses_its_champion_at_any_strength_as_the_registered_model_does(copied, monkeypatch, shell):
    monkeypatch.chdir(copied)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{copied}/mlflow.db")
    image, params = min(Path("data/images").glob("*.png")), Path("params.yaml").read_bytes()

    def made(name, *arguments):
        said = run(image, "--prompt", "a girl jumps", "--seed", 2, "--out", f"{name}.mp4", *arguments).stderr
        return read_frames(Path(f"{name}.mp4")), said

    base, said = made("before")
    assert "there is no champion yet" in said
    versioned, _ = made("versioned", "--version", 1, "--strength", 1.5)
    shell("anialign", "promote", 1)
    strong, said = made("strong", "--strength", 1.5)
    assert "models:/anime-generator/1" in said
    assert np.array_equal(strong, versioned)
    assert np.array_equal(base, made("base", "--base")[0])
    assert np.array_equal(base, made("none", "--strength", 0)[0])
    weak, _ = made("weak", "--strength", 0.3, "--set", "generator.steps=4")
    assert np.abs(strong - base.astype(int)).mean() > np.abs(weak - base.astype(int)).mean() > 0
    assert Path("params.yaml").read_bytes() == params

    model, row = (
        mlflow.pyfunc.load_model("models:/anime-generator@champion"),
        {"image": str(image), "prompt": "a girl jumps"},
    )
    saved = model.predict([row | {"seed": 2, "strength": 1.5}, row | {"best_of": 2, "reward": "artifacts/reward"}])
    assert np.array_equal(read_frames(Path(saved["clip"][0])), strong)
    assert saved["reward"].notna().tolist() == [False, True]
    [clip] = model.predict([row], params={"seed": 2, "strength": 0})["clip"]
    assert np.array_equal(read_frames(Path(clip)), base)
    with pytest.raises(UserError, match="no option strenght"):
        model.predict([row | {"strenght": 0.5}])
