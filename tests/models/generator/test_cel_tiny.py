from dataclasses import replace

import numpy as np
import pytest

from anialign.dataset.records import Prompt
from anialign.demo.drawing import start_image
from anialign.demo.scene import Scene
from anialign.demo.truth import quality_parts
from anialign.errors import UserError
from anialign.models.generator.family import stacked
from anialign.models.generator.presets import Shortcuts
from anialign.models.generator.source import Source
from anialign.models.generator.store import Request, SampleStore
from anialign.settings import GeneratorSettings, Lora, Settings
from anialign.tasks import generate


@pytest.fixture
def source():
    return Source(GeneratorSettings())


def test_cel_tiny_draws_the_character_doing_what_the_prompt_says(source):
    scenes, generator = [Scene.numbered(number) for number in range(8)], source.generator
    condition = stacked([generator.encode(scene.prompt, start_image(scene)) for scene in scenes])
    clips = generator.decode(generator.sample(condition, generator.encode_text(""), range(7, 15), source.sampler))
    parts = [quality_parts(clip, scene) for clip, scene in zip(clips, scenes, strict=True)]
    assert np.mean([part["shape"] for part in parts]) > 0.7
    assert np.mean([part["action"] for part in parts]) > 0.5


def test_any_text_is_taken(source):
    assert source.generator.encode_text("少女が走る 🌸 " * 500).shape == (1, 16, 32)


def test_a_finished_clip_is_never_sampled_again_and_no_other_is_taken_for_it(source, drawn, style_lora, tmp_path):
    _, prompt, image = drawn()
    sampler, requests = replace(source.sampler, steps=2), [Request(prompt, image, seed) for seed in range(3)]
    store = SampleStore(tmp_path / "store", source, sampler)
    first = store.fetch(requests[:2], "")
    written = [(store.folder / sample.clip).stat().st_mtime_ns for sample in first]
    assert store.fetch(requests, "")[:2] == first
    assert [(store.folder / sample.clip).stat().st_mtime_ns for sample in first] == written
    assert not source.generator.encoders

    style = style_lora(source.generator.experts[0])
    changes = [{"steps": 3}, {"negative_prompt": "blur"}, {"fit": "pad"}]
    changes += [{"loras": (Lora(file=style, strength=strength),)} for strength in (1, 0.5)]
    names = [SampleStore(store.folder, source, replace(sampler, **each)).names(requests)[0].clip for each in changes]
    assert len({first[0].clip, *names}) == 6


def test_a_candidate_that_is_nan_is_left_out_and_a_broken_model_is_refused(source, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, text, image = drawn()
    prompts, spoiled = [Prompt(text, str(image), "", "train")], [slice(1, 2)]

    def overflow(_module, _inputs, output):
        output[spoiled[0]] = float("nan")

    source.generator.experts[0].proj_out.register_forward_hook(overflow)
    [group] = generate.sample(Settings(), SampleStore(tmp_path, source), Shortcuts(), prompts, [])["groups"]
    assert len(group["candidates"]) == 3
    spoiled[0] = slice(None)
    with pytest.raises(UserError, match="sampled NaN, as it mostly does"):
        generate.sample(Settings(seed=1), SampleStore(tmp_path, source), Shortcuts(), prompts, [])
