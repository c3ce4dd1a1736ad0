from dataclasses import replace

import numpy as np
import pytest

from anialign.config.settings import GeneratorSettings, Lora, Settings
from anialign.demo.drawing import start_image
from anialign.demo.scene import Scene
from anialign.demo.truth import quality_parts
from anialign.errors import UserError
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.model import stacked
from anialign.models.generators.spec import LazyGenerator
from anialign.models.sampling.candidates import sample_candidates
from anialign.models.sampling.store import Condition, Request, SampleStore


@pytest.fixture
def generator():
    return LazyGenerator(GeneratorSettings())


def test_cel_tiny_draws_the_character_doing_what_the_prompt_says(generator):
    scenes, model = [Scene.numbered(number) for number in range(8)], generator.model
    condition = stacked([model.encode(scene.prompt, start_image(scene)) for scene in scenes])
    clips = model.decode(model.sample(condition, model.encode_text(""), range(7, 15), generator.sampler))
    parts = [quality_parts(clip, scene) for clip, scene in zip(clips, scenes, strict=True)]
    assert np.mean([part["shape"] for part in parts]) > 0.7
    assert np.mean([part["action"] for part in parts]) > 0.5


def test_any_text_is_taken(generator):
    assert generator.model.encode_text("少女が走る 🌸 " * 500).shape == (1, 16, 32)


def test_a_finished_clip_is_never_sampled_again_and_no_other_is_taken_for_it(generator, drawn, style_lora, tmp_path):
    _, prompt, image = drawn()
    sampler, requests = (
        replace(generator.sampler, steps=2),
        [Request(Condition(prompt, image), seed) for seed in range(3)],
    )
    store = SampleStore(tmp_path / "store", generator, sampler)
    first = store.fetch(requests[:2], "")
    written = [(store.folder / sample.clip).stat().st_mtime_ns for sample in first]
    assert store.fetch(requests, "")[:2] == first
    assert [(store.folder / sample.clip).stat().st_mtime_ns for sample in first] == written
    assert not generator.model.encoders

    style = style_lora(generator.model.experts[0])
    changes = [{"steps": 3}, {"negative_prompt": "blur"}, {"fit": "pad"}]
    changes += [{"loras": (Lora(file=style, strength=strength),)} for strength in (1, 0.5)]
    names = [store.with_sampler(replace(sampler, **change)).names(requests)[0].clip for change in changes]
    assert len({first[0].clip, *names}) == 6


def test_a_candidate_that_is_nan_is_left_out_and_a_broken_model_is_refused(generator, drawn, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, text, image = drawn()
    prompts, spoiled = [Condition(text, image)], [slice(1, 2)]

    def overflow(_module, _inputs, output):
        output[spoiled[0]] = float("nan")

    generator.model.experts[0].proj_out.register_forward_hook(overflow)
    [group] = sample_candidates(SampleStore(tmp_path, generator), prompts, [], Settings(), Shortcuts(), None).groups
    assert len(group.samples) == 3
    spoiled[0] = slice(None)
    with pytest.raises(UserError, match="sampled NaN, as it mostly does"):
        sample_candidates(SampleStore(tmp_path, generator), prompts, [], Settings(seed=1), Shortcuts(), None)
