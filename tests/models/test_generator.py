from dataclasses import replace

import numpy as np
import pytest
import torch
from diffusers import CogVideoXImageToVideoPipeline
from PIL import Image

from anialign.demo.drawing import start_image
from anialign.demo.scene import Scene
from anialign.demo.truth import quality_parts
from anialign.errors import UserError
from anialign.models.generator.adapter import add_adapter, save_adapter, use_adapter
from anialign.models.generator.cogvideox import CogVideoX, stacked
from anialign.models.generator.presets import BUNDLED, PRESETS, local_folder
from anialign.models.generator.store import Request, SampleStore

SAMPLER, TUNING = PRESETS["cel-tiny"]
SCENES = [Scene.numbered(4), Scene.numbered(6)]


@pytest.fixture
def generator():
    return CogVideoX(BUNDLED["cel-tiny"])


@pytest.fixture
def stock():
    return CogVideoXImageToVideoPipeline.from_pretrained(BUNDLED["cel-tiny"])


def ours(generator, sampler=SAMPLER, scenes=SCENES):
    condition = stacked([generator.encode(scene.prompt, start_image(scene)) for scene in scenes])
    return generator.decode(generator.sample(condition, range(7, 7 + len(scenes)), sampler))


def theirs(pipeline, sampler=SAMPLER):
    """The second scene alone, on the seed that it has in our batch."""
    frames = pipeline(
        Image.fromarray(start_image(SCENES[1])),
        SCENES[1].prompt,
        num_frames=9,
        num_inference_steps=sampler.steps,
        guidance_scale=sampler.guidance,
        use_dynamic_cfg=sampler.dynamic_guidance,
        max_sequence_length=16,
        generator=torch.Generator().manual_seed(8),
        output_type="np",
    ).frames[0]
    return 255 * frames


@pytest.mark.parametrize("changes", [{}, {"guidance": 1.0}, {"guidance": 6.0, "dynamic_guidance": True}])
def test_sampling_matches_the_stock_pipeline(generator, stock, changes):
    sampler = replace(SAMPLER, **changes)
    assert np.abs(ours(generator, sampler)[1] - theirs(stock, sampler)).max() < 0.6


def test_an_adapter_gives_the_same_clip_in_the_stock_pipeline(generator, stock, tmp_path):
    base = ours(generator)
    for weight in add_adapter(generator, TUNING, seed=0):
        weight.data += 0.1 * torch.randn_like(weight)
    tuned = ours(generator)
    save_adapter(generator, tmp_path)
    stock.load_lora_weights(tmp_path)
    assert np.abs(tuned[1] - theirs(stock)).max() < 0.6
    assert np.abs(tuned - base.astype(int)).mean() > 1
    use_adapter(generator, None)
    assert (ours(generator) == base).all()


def test_the_training_error_is_the_x0_error_over_the_noise_share(generator):
    condition = generator.encode(SCENES[0].prompt, start_image(SCENES[0]))
    clean, noise, timestep = (
        generator.sample(condition, [0], SAMPLER),
        torch.randn(1, 3, 12, 16, 16),
        torch.tensor([400]),
    )
    outputs = []
    generator.transformer.register_forward_hook(lambda _module, _inputs, output: outputs.append(output[0]))
    error = generator.errors(clean, condition, noise, timestep)
    signal = generator.scheduler.alphas_cumprod[400].item()
    predicted = signal**0.5 * generator.scheduler.add_noise(clean, noise, timestep) - (1 - signal) ** 0.5 * outputs[0]
    assert error.item() == pytest.approx((predicted - clean).square().mean().item() / (1 - signal), rel=1e-4)


def test_cel_tiny_draws_the_character_doing_what_the_prompt_says(generator):
    scenes = [Scene.numbered(number) for number in range(8)]
    parts = [quality_parts(clip, scene) for clip, scene in zip(ours(generator, scenes=scenes), scenes, strict=True)]
    assert np.mean([part["shape"] for part in parts]) > 0.7
    assert np.mean([part["action"] for part in parts]) > 0.5


def test_any_text_is_taken(generator):
    assert generator.encode("少女が走る 🌸 " * 500, start_image(SCENES[0]))["text"].shape == (1, 16, 32)


def test_a_finished_clip_is_never_sampled_again(drawn, tmp_path):
    _, prompt, image = drawn()
    sampler, requests = replace(SAMPLER, steps=2), [Request(prompt, image, seed) for seed in range(3)]
    first = SampleStore(tmp_path / "store", sampler).fetch(requests[:2], "")
    written = [(tmp_path / "store" / sample.clip).stat().st_mtime_ns for sample in first]
    assert SampleStore(tmp_path / "store", sampler).fetch(requests, "")[:2] == first
    assert [(tmp_path / "store" / sample.clip).stat().st_mtime_ns for sample in first] == written
    assert SampleStore(tmp_path / "store", replace(sampler, steps=3)).fetch(requests[:1], "")[0].clip != first[0].clip


def test_a_mistyped_model_is_refused_before_any_weights_load(tmp_path):
    with pytest.raises(UserError, match="cel-tiny, cogvideox-5b"):
        local_folder("cel-tinny")
    with pytest.raises(UserError, match="not a diffusers pipeline folder"):
        local_folder(str(tmp_path))
