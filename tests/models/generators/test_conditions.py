"""A condition is a prompt with any of a first and a last frame, as far as the preset takes them."""

import numpy as np
import pytest
from free_frames import FreeFramesModel
from safetensors.torch import load_file

from anialign import CogVideoXFamily, Condition, Generator, UserError, WanFamily, train
from anialign.errors import PluginError
from anialign.io.files import read_json
from anialign.io.images import read_image

QUICK = {
    "generate": {"candidates": 2},
    "mine": {"min_gap": 0, "motion_floor": 0},
    "finetune": {"steps": 2, "pairs_per_step": 4, "validations": 1},
}


def outside(preset, **options):
    return Generator(preset, family="free_frames:FreeFrames", steps=4, **options)


def test_each_given_frame_reaches_the_model_and_comes_back_with_the_clip(drawn):
    (_, prompt, first), last = drawn(), drawn(7)[2]
    frames = [(None, None), (first, None), (None, last), (first, last), (first, first)]
    samples = outside("any-frames").sample([Condition(prompt, *given) for given in frames])
    assert len({sample.frames.tobytes() for sample in samples}) == len(frames)
    for sample, given in zip(samples, frames, strict=True):
        for pixels, file in zip((sample.image, sample.last_image), given, strict=True):
            assert np.array_equal(pixels, read_image(file)) if file else pixels is None


@pytest.mark.parametrize("preset", ["from-text", "any-frames"])
def test_training_takes_a_prompt_alone_and_any_mix_of_frames(drawn, brightness, tmp_path, preset):
    (_, prompt, first), (_, other, last) = drawn(), drawn(7)
    conditions = [Condition(prompt), Condition(other)]
    if preset == "any-frames":
        conditions[1:] = [Condition(prompt, first), Condition(prompt, None, last), Condition(prompt, first, last)]
    generator = outside(preset)
    tuned = train(generator, brightness, conditions, tmp_path / "adapter", validation=conditions, settings=QUICK)
    manifest = read_json(tmp_path / "adapter/adapter.json")
    assert (manifest["pairs"], manifest["steps"], manifest["drift"] != 1) == (len(conditions), 2, True)
    weights = load_file(tmp_path / "adapter/pytorch_lora_weights.safetensors")
    assert all(tensor.any() for key, tensor in weights.items() if "lora_B" in key)
    [before], [after] = generator.sample(conditions[-1]), tuned.sample(conditions[-1])
    assert not np.array_equal(before.frames, after.frames)
    assert np.array_equal(Generator.from_adapter(tmp_path / "adapter").sample(conditions[-1])[0].frames, after.frames)


def test_a_frame_that_a_preset_lacks_or_cannot_take_is_refused_by_name(drawn):
    _, prompt, image = drawn()
    for generator, condition, cause in (
        (Generator(), Condition(prompt), "cel-tiny needs a first frame"),
        (Generator(), Condition(prompt, image, image), f"cel-tiny takes no last frame, and .*{image.name} is one"),
        (outside("from-text"), Condition(prompt, image), f"from-text takes no first frame, and .*{image.name} is one"),
    ):
        with pytest.raises(UserError, match=f"{prompt}.*{cause}"):
            generator.sample(condition)


@pytest.mark.parametrize(
    "preset",
    [*CogVideoXFamily.presets, *(name for name in WanFamily.presets if "t2v" not in name and name != "wan2.2-5b")],
)
def test_every_preset_for_images_refuses_a_prompt_alone_with_nothing_downloaded(preset, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("it began to download"))
    with pytest.raises(UserError, match=f"{preset} needs a first frame"):
        Generator(preset).sample(Condition("a girl waves"))


@pytest.mark.parametrize(
    ("method", "occasion"),
    [
        ("encode_text", "on the negative prompt"),
        ("encode_frames", "on the prompt 'a girl waves'"),
        ("predict", r"on .*, seed \d+"),
        ("target", "in training"),
    ],
)
def test_a_family_that_raises_is_named(brightness, tmp_path, monkeypatch, method, occasion):
    monkeypatch.setattr(FreeFramesModel, method, lambda *_: 1 / 0)
    with pytest.raises(PluginError, match=f"family free_frames:FreeFrames raised ZeroDivisionError.* {occasion}"):
        train(outside("from-text"), brightness, [Condition("a girl waves")], tmp_path / "adapter", settings=QUICK)
