"""The public Python names, with no workspace."""

import sys
from pathlib import Path

import numpy as np
import pytest
from comfyui_files import wan_graph, write_take
from manual_plugins import write_plugins

from anialign import Condition, Generator, Reward, Sample, UserError, evaluate, train
from anialign.demo.drawing import start_image
from anialign.demo.scene import Scene
from anialign.io.images import read_image, write_png
from anialign.io.video import read_frames

ROOT = Path(__file__).parents[2]
MINE = Reward.of({"mine": lambda samples: np.full((len(samples), 1), 0.5)})
GREY = np.full((3, 16, 16, 3), 128, np.uint8)


@pytest.fixture(scope="module")
def conditions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    for number in range(24):
        write_png(folder / f"{number}.png", start_image(Scene.numbered(number)))
    return [Condition(Scene.numbered(number).prompt, str(folder / f"{number}.png")) for number in range(24)]


@pytest.mark.slow
def test_a_reward_plug_in_steers_the_adapter_either_way(conditions, tmp_path, monkeypatch):
    write_plugins(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    from studio.rewards import even_light

    def uneven_light(samples):
        return [1 - score for score in even_light(samples)]

    generator, training, held_out = Generator(steps=4, store=tmp_path / "store"), conditions[:12], conditions[16:]
    settings = {"finetune": {"steps": 12, "learning_rate": 3e-3, "least_noise": 0.8}, "mine": {"motion_floor": 0}}
    before, changes = np.array(even_light(generator.sample(held_out))), []
    for function in (even_light, uneven_light):
        tuned = train(
            generator, Reward.of({"light": function}), training, tmp_path / function.__name__, settings=settings
        )
        changes.append(even_light(tuned.sample(held_out)) - before)
    print(np.round(changes, 2))
    assert (changes[0].mean() > 0.03, changes[1].mean() < -0.03) == (True, True)
    assert (changes[0] > changes[1]).mean() >= 7 / 8


def test_the_manuals_program_runs_in_one_process_with_no_prefect_dvc_or_mlflow(drawn, shell, tmp_path):
    drawn()[2].rename(tmp_path / "first.png")
    program = (ROOT / "docs/library.md").read_text().split("```python\n")[1].split("```")[0]
    check = "import sys; assert not {'prefect', 'dvc', 'mlflow'} & set(sys.modules)"
    printed = shell(sys.executable, "-c", program + check, cwd=tmp_path).stdout
    assert "too few test prompts" in printed
    assert read_frames(tmp_path / "tuned.mp4").shape == (9, 64, 64, 3)
    assert {path.name for path in tmp_path.iterdir()} == {"4.mp4", "adapter", "first.png", "tuned.mp4"}


@pytest.mark.slow
def test_the_example_script_gains(shell, tmp_path):
    printed = shell(sys.executable, ROOT / "examples/align_with_a_home_made_reward.py", tmp_path / "out").stdout
    assert float(printed.split("[")[1].split(",")[0]) > 0


def test_frames_in_memory_score_as_their_file_does(drawn):
    clip, prompt, image = drawn(flicker=0.5)
    reward = Reward.load("small").with_plugins({"light": lambda samples: [s.frames.mean() / 255 for s in samples]})
    table = reward.score([clip, Sample(read_frames(clip), 8, prompt, read_image(image))], prompt, image)
    in_file, in_memory = table.drop(columns="clip").to_dict("records")
    assert in_memory == pytest.approx(in_file)
    assert list(table)[7:9] == ["light", "reward"]


def test_a_given_prompt_replaces_a_samples_own_and_a_column_of_scores_is_taken():
    by_prompt = Reward.of({"waves": lambda samples: [sample.prompt == "waves" for sample in samples]})
    assert by_prompt.score([Sample(GREY, 8, "jumps")] * 2, ["waves", None])["reward"].tolist() == [1, 0]
    assert MINE.score(Sample(GREY, 8))["reward"].tolist() == [0.5]


def fails_on_the_second(samples):
    return [1 / (sample.name != "second") for sample in samples]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (fails_on_the_second, "raised ZeroDivisionError: division by zero (" + __file__),
        (lambda samples: [np.nan if s.name == "second" else 1 for s in samples], "returned nan"),
        (lambda samples: [1.5 if s.name == "second" else 1 for s in samples], "returned 1.5"),
        (lambda samples: ["0.5" if s.name == "second" else 1 for s in samples], "returned '0.5'"),
        (lambda samples: [1 for s in samples if s.name != "second"], "not a list of 1 score"),
        (lambda samples: [None if s.name == "second" else 1 for s in samples], "none of mine applies"),
    ],
)
def test_a_plug_ins_failure_is_named_with_the_clip_and_is_no_score(function, cause):
    table = Reward.of({"mine": function}).score([Sample(GREY, 8, name=name) for name in ("first", "second", "third")])
    assert table["reward"].fillna(-1).tolist() == [1, -1, 1]
    assert table["error"][1].startswith("second: ")
    assert ("mine" in table["error"][1], cause in table["error"][1]) == (True, True)


def test_a_failing_plug_in_stops_training(conditions, tmp_path):
    with pytest.raises(UserError, match=r"\.mp4: the reward plug-in mine .* returned -1"):
        train(Generator(steps=1), Reward.of({"mine": lambda samples: [-1] * len(samples)}), conditions[:1], tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_class_is_made_once_on_its_device_and_cannot_change_what_others_see():
    made = []

    class Scribbler:
        def __init__(self, device):
            made.append(str(device))

        def __call__(self, samples):
            for sample in samples:
                sample.frames[:] = 0
            return [None] * len(samples)

    plugins = {"scribbler": Scribbler, "light": lambda samples: [sample.frames.mean() / 256 for sample in samples]}
    table = Reward.of(plugins, {"light": 3}, device="meta").score([Sample(GREY.copy(), 8)] * 20)
    assert (made, set(table["reward"]), table["scribbler"].isna().all()) == (["meta"], {0.5}, True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: Generator(stepz=3), "Did you mean generator.steps"),
        (lambda c: Generator().sample("a girl waves"), "is no condition"),
        (lambda c: Generator().sample(Condition("a girl waves")), "cel-tiny needs a first frame"),
        (lambda c: Generator().sample(Condition("a girl waves", "gone.png")), "gone.png: no such file"),
        (lambda c: Generator().sample(c[:2], [1]), "one for each of the 2"),
        (lambda c: Generator(device="gpu").sample(c[0]), "The device 'gpu' is unknown"),
        (lambda c: Generator().save(c[0], "notes.txt"), "ends in .mp4"),
        (lambda c: train(Generator(), len, c, "x"), "Make one with Reward.load"),
        (lambda c: Reward.load("smal"), "small, standard, large"),
        (lambda c: Reward.of([len]), "by name"),
        (lambda c: Reward.of({"a": len}, {"b": 2}), "weights has 'b'"),
        (lambda c: Reward.of({"a": len}, {"a": -1}), "The weight of a is -1"),
        (lambda c: Reward.of({"a": len}, {"a": 0}), "Every weight is 0"),
        (lambda c: Sample(GREY / 255, 8), "frames is float64"),
        (lambda c: Reward.load("small").score([GREY]), "anialign.Sample"),
        (lambda c: train(Generator(), MINE, c, "x", settings={"generator": {"steps": 2}}), "does not use the settings"),
        (lambda c: train(Generator(), MINE, c, c[0].image.parent), "is not empty"),
        (lambda c: evaluate(Generator(), MINE, c), "a generator with an adapter"),
    ],
)
def test_bad_input_is_named(conditions, call, cause):
    with pytest.raises(UserError, match=cause):
        call(conditions)


def test_a_file_with_no_prompt_is_scored_with_the_one_that_comfyui_stored(tmp_path):
    write_take(tmp_path / "take.mp4", np.zeros((4, 32, 32, 3), np.uint8), wan_graph("a girl waves"))
    reward = Reward.of({"waves": lambda samples: [float(sample.prompt == "a girl waves") for sample in samples]})
    assert reward.score([tmp_path / "take.mp4"] * 2, [None, "a boy runs"])["waves"].tolist() == [1, 0]
