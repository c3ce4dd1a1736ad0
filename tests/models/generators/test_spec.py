"""What users bring: single files, LoRAs, sizes and start images, right and wrong."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from safetensors.torch import load_file, save_file

from anialign.config.settings import GeneratorSettings
from anialign.errors import UserError
from anialign.io.images import read_image, write_png
from anialign.io.video import Video
from anialign.models.generators.cogvideox import CogVideoXFamily
from anialign.models.generators.lora.loading import set_loras
from anialign.models.generators.spec import LazyGenerator
from anialign.models.generators.wan import WanFamily
from anialign.models.sampling.store import Condition, Request, SampleStore

PRESETS = {**CogVideoXFamily.presets, **WanFamily.presets}
# The vendor's names, for the layers that differ most from diffusers'.
VENDOR = {
    "attn1": "self_attn",
    "attn2": "cross_attn",
    ".to_out.0.": ".o.",
    ".to_": ".",
    "ffn.net.0.proj": "ffn.0",
    "ffn.net.2": "ffn.2",
    "norm2": "norm3",
    "condition_embedder.time_proj": "time_projection.1",
    "proj_out": "head.head",
}


def single_file(folder, path, change=lambda tensors: tensors):
    tensors = load_file(folder / "diffusion_pytorch_model.safetensors")
    for ours, theirs in VENDOR.items():
        tensors = {key.replace(ours, theirs): tensor for key, tensor in tensors.items()}
    save_file(change({f"model.diffusion_model.{key}": tensor for key, tensor in tensors.items()}), path)
    return str(path)


def test_single_files_give_the_folders_experts(folder_of, generator_of, tmp_path):
    folder, model = folder_of("wan2.2-a14b"), "wan2.2-a14b"
    high, low = (
        single_file(folder / part, tmp_path / f"{side}.safetensors")
        for part, side in (("transformer", "high"), ("transformer_2", "low"))
    )
    parts = shutil.copytree(folder, tmp_path / "parts")
    for weights in parts.glob("transformer*/*.safetensors"):
        weights.unlink()
    single = generator_of(model, model=high, low_noise_model=low, pipeline=str(parts))
    for ours, theirs in zip(single.model.experts, generator_of(model).model.experts, strict=True):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    with pytest.raises(UserError, match="low_noise_model the other"):
        generator_of(model, model=high, pipeline=str(parts))
    with pytest.raises(UserError, match="swapped"):
        generator_of(model, model=low, low_noise_model=high, pipeline=str(parts))


@pytest.mark.parametrize(
    ("extra", "channels", "preset"),
    [("img_emb.proj.0.weight", 36, "wan2.1-14b"), ("a", 36, "wan2.2-a14b"), ("a", 48, "wan2.2-5b")],
)
def test_a_single_file_says_which_model_it_is(tmp_path, extra, channels, preset):
    plain_fp8 = torch.zeros(2, channels, 1, 2, 2, dtype=torch.float8_e4m3fn)
    save_file({"patch_embedding.weight": plain_fp8, extra: torch.zeros(1)}, tmp_path / "wan.safetensors")
    assert WanFamily().preset_of_file(tmp_path / "wan.safetensors") == preset


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda tensors: tensors | {"model.diffusion_model.blocks.0.ffn.0.weight_scale": torch.ones(32, 3)},
            "each row",
        ),
        (lambda tensors: tensors | {"blocks.0.ffn.0.weight_scale_2": torch.ones(1)}, "quantised"),
        (lambda tensors: {key: tensor.to(torch.int8) for key, tensor in tensors.items()}, "quantised"),
        (lambda tensors: {key: tensor for key, tensor in tensors.items() if "blocks.1" not in key}, "blocks.1|meta"),
    ],
)
def test_weights_that_would_be_misread_are_refused(folder_of, generator_of, tmp_path, change, cause):
    file = single_file(folder_of("wan2.2-5b") / "transformer", tmp_path / "wan.safetensors", change)
    with pytest.raises(UserError, match=cause):
        _ = generator_of("wan2.2-5b", model=file, pipeline=str(folder_of("wan2.2-5b"))).model.experts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "cel-tinny"}, "cel-tiny, cogvideox-5b"),
        ({"model": "."}, "not a diffusers pipeline folder"),
        ({"model": "gone.safetensors"}, "no such file"),
        ({"model": "cogvideox-5b", "width": 832}, "generator.width=720 --set generator.height=480"),
        ({"model": "THUDM/CogVideoX-5b-I2V", "frames": 41}, "generator.frames=49"),
        ({"model": "cogvideox1.5-5b", "width": 1280, "height": 720}, "generator.width=1280 --set generator.height=768"),
        ({"model": "cogvideox1.5-5b", "frames": 73}, "generator.frames=65"),
        ({"model": "wan2.1-14b", "frames": 80}, "generator.frames=81"),
        ({"model": "wan2.2-5b", "width": 720, "height": 1280}, "generator.width=704 --set generator.height=1280"),
        ({"model": "wan2.2-5b", "scheduler": "dpm"}, "unipc or euler"),
        ({"model": "wan2.2-5b", "dynamic_guidance": True}, "Wan has none"),
        ({"model": "cogvideox-5b", "shift": 3}, "have none"),
    ],
)
def test_what_a_model_cannot_take_is_refused_with_nothing_downloaded(settings, message):
    with pytest.raises(UserError, match=message):
        LazyGenerator(GeneratorSettings(**settings))


def test_a_pipelines_own_code_is_never_run(folder_of, generator_of, tmp_path):
    folder = shutil.copytree(folder_of("wan2.2-5b"), tmp_path / "own")
    index = json.loads((folder / "model_index.json").read_text())
    (folder / "model_index.json").write_text(json.dumps(index | {"vae": ["my_vae", "AutoencoderKLWan"]}))
    with pytest.raises(UserError, match="never run"):
        _ = generator_of("wan2.2-5b", model=str(folder)).model.vae


def test_a_lora_for_another_model_is_an_error(generator_of, stock_of, style_lora):
    generator = generator_of("wan2.2-5b", loras=[{"file": style_lora(stock_of("cogvideox-5b").transformer)}])
    with pytest.raises(UserError, match="matches no layer"):
        set_loras(generator.model, generator.sampler.loras)


@given(strategies.sampled_from(list(PRESETS)), strategies.integers(64, 5000), strategies.floats(0.56, 1.78))
def test_every_bucket_is_a_size_that_the_model_takes_and_crops_little(name, height, ratio):
    preset = PRESETS[name]
    usual = preset.sampler.width, preset.sampler.height
    bucket = preset.limits.bucket((round(height * ratio), height), usual)
    preset.limits.check(bucket, preset.sampler.frames, name)
    assert preset.limits.bucket((1920, 1080), usual) == usual
    if not preset.limits.only_size:
        assert abs(math.log(bucket[0] / bucket[1] / ratio)) < 0.17


@pytest.mark.parametrize(
    ("fit", "sizes"), [("bucket", [(64, 32), (32, 64)]), ("crop", [(64, 32)] * 2), ("pad", [(64, 32)] * 2)]
)
def test_mixed_shapes_are_never_stretched(generator_of, tmp_path, fit, sizes):
    requests = []
    for height, width in ((200, 400), (400, 200)):
        image = np.zeros((height, width, 3), np.uint8)
        image[height // 2 - 40 : height // 2 + 40, width // 2 - 40 : width // 2 + 40] = 255
        write_png(tmp_path / f"{width}.png", image)
        requests.append(Request(Condition("a square", tmp_path / f"{width}.png"), 0))
    samples = SampleStore(tmp_path, generator_of("wan2.1-14b", fit=fit, steps=1)).fetch(requests, "")
    for sample, size in zip(samples, sizes, strict=True):
        clip, square = Video(tmp_path / sample.clip), read_image(tmp_path / sample.image)[..., 0] > 127
        assert (clip.width, clip.height) == square.shape[::-1] == size
        assert square.any(axis=0).sum() == square.any(axis=1).sum() > 0
