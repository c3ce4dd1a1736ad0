"""Models as people have them on disk: ComfyUI's files, the vendors' folders, and copies of a preset."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from diffusers.loaders.single_file_utils import convert_wan_transformer_to_diffusers, convert_wan_vae_to_diffusers
from safetensors.torch import load_file, save_file

from anialign.config.settings import GeneratorSettings, Settings
from anialign.errors import UserError
from anialign.flows.upgrade.sampling import changed_sampling
from anialign.io.formats import write_manifest
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.generators.wan.names import vendor_name
from anialign.models.sampling.store import SampleStore
from anialign.reports.card import model_card

A14B, WEIGHTS = "wan2.2-a14b", "diffusion_pytorch_model.safetensors"


def spec(model, **settings):
    return GeneratorSpec(GeneratorSettings(model=str(model), **settings))


def under_vendor_names(folder, part):
    config, [file] = json.loads((folder / part / "config.json").read_text()), (folder / part).glob("*.safetensors")
    return {vendor_name(part, config, name): tensor.clone() for name, tensor in load_file(file).items()}


def vendor_folder(pipeline, folder):
    """Write A14B as its vendor does: a folder of shards for each expert, and no `model_index.json`."""
    for part, name in (("transformer", "high_noise_model"), ("transformer_2", "low_noise_model")):
        (folder / name).mkdir(parents=True)
        tensors = under_vendor_names(pipeline, part)
        shards = {key: f"diffusion_pytorch_model-0000{1 + ('blocks' in key)}-of-00002.safetensors" for key in tensors}
        for shard in set(shards.values()):
            save_file({key: tensors[key] for key in tensors if shards[key] == shard}, folder / name / shard)
        (folder / name / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


def test_diffusers_converts_our_vendor_names_back_to_its_own():
    with torch.device("meta"):
        transformer, vae = WanTransformer3DModel(num_layers=1, image_dim=8, added_kv_proj_dim=8), AutoencoderKLWan()
    for part, network, convert in (
        ("transformer", transformer, convert_wan_transformer_to_diffusers),
        ("vae", vae, convert_wan_vae_to_diffusers),
    ):
        theirs = {vendor_name(part, network.config, name): name for name in network.state_dict()}
        assert [name for name, ours in theirs.items() if name == ours] in (
            [],
            ["patch_embedding.weight", "patch_embedding.bias"],
        )
        assert convert(theirs) == {name: name for name in network.state_dict()}


@pytest.mark.parametrize(
    ("part", "ours", "theirs"),
    [
        (
            "vae",
            "encoder.down_blocks.1.resnets.0.conv_shortcut.bias",
            "encoder.downsamples.1.downsamples.0.shortcut.bias",
        ),
        (
            "vae",
            "encoder.down_blocks.1.downsampler.time_conv.bias",
            "encoder.downsamples.1.downsamples.2.time_conv.bias",
        ),
        ("vae", "decoder.up_blocks.2.resnets.2.norm2.gamma", "decoder.upsamples.2.upsamples.2.residual.3.gamma"),
        ("vae", "decoder.up_blocks.0.upsampler.resample.1.bias", "decoder.upsamples.0.upsamples.3.resample.1.bias"),
        ("text_encoder", "encoder.block.3.layer.1.DenseReluDense.wi_0.weight", "blocks.3.ffn.gate.0.weight"),
        ("text_encoder", "encoder.block.3.layer.0.SelfAttention.q.weight", "blocks.3.attn.q.weight"),
    ],
)
def test_the_names_that_diffusers_cannot_convert_are_those_in_the_vendors_source(part, ours, theirs):
    assert vendor_name(part, {"num_res_blocks": 2, "is_residual": True}, ours) == theirs


@pytest.mark.parametrize("scale_name", ["scale_weight", "weight_scale"])
def test_comfyui_files_give_the_networks_with_their_scales(folder_of, generator_of, tmp_path, scale_name):
    folder = folder_of("wan2.2-5b")

    def scaled(tensors, per_row):
        for name, weight in list(tensors.items()):
            if weight.ndim == 2 and "block" in name:
                scale = (weight.abs().amax(1, keepdim=True) if per_row else weight.abs().max()) / 448
                tensors[name], tensors[name.replace(".weight", f".{scale_name}")] = (weight / scale).to(fp8), scale
        return tensors | {"scaled_fp8": torch.zeros(2, dtype=fp8)}

    fp8, tokenizer = torch.float8_e4m3fn, {"spiece_model": torch.zeros(9, dtype=torch.uint8)}
    text = load_file(folder / "text_encoder/model.safetensors") if scale_name == "scale_weight" else None
    files = {
        "model": scaled(under_vendor_names(folder, "transformer"), per_row=False),
        "vae": under_vendor_names(folder, "vae"),
        "text_encoder": scaled(text or under_vendor_names(folder, "text_encoder"), per_row=True) | tokenizer,
    }
    for name, tensors in files.items():
        save_file(tensors, tmp_path / f"{name}.safetensors")
    configs = shutil.copytree(folder, tmp_path / "configs", ignore=shutil.ignore_patterns("*.safetensors"))
    places = {name: str(tmp_path / f"{name}.safetensors") for name in files}
    ours, plain = generator_of("wan2.2-5b", pipeline=str(configs), **places), generator_of("wan2.2-5b")
    for part in ("transformer", "vae", "text_encoder"):
        found, expected = (each.model.parts.network(part, torch.float32).state_dict() for each in (ours, plain))
        # fp8 has three bits after the point.
        torch.testing.assert_close(found, expected, rtol=0 if part == "vae" else 2**-4, atol=1e-5)
    with pytest.raises(UserError, match=r"text_encoder.safetensors: it lacks weights of a AutoencoderKLWan"):
        generator_of("wan2.2-5b", vae=places["text_encoder"]).check_files()
    assert generator_of("wan2.2-5b", vae=places["vae"]).digest != plain.digest


def test_the_vendors_sharded_folder_gives_both_experts(folder_of, generator_of, tmp_path):
    folder, settings = vendor_folder(folder_of(A14B), tmp_path / "Wan2.2-I2V-A14B"), {"pipeline": str(folder_of(A14B))}
    experts = generator_of(A14B, model=str(folder), **settings).model.experts
    for ours, theirs in zip(experts, generator_of(A14B).model.experts, strict=True):
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    next(folder.glob("low*/*00002.safetensors")).unlink()
    with pytest.raises(UserError, match="low_noise_model: it lacks the shard"):
        spec(folder, **settings)


def anisora_copy(root):
    files = [root / "V3.2" / side / WEIGHTS for side in ("high_noise_model", "low_noise_model")]
    for file in files:
        file.parent.mkdir(parents=True)
        save_file({"patch_embedding.weight": torch.zeros(2, 36, 1, 2, 2)}, file)
    return files


def test_a_copy_of_anisora_samples_as_its_readme_says_and_its_experts_cannot_be_swapped(tmp_path):
    high, low = anisora_copy(tmp_path)
    sampler = spec("anisora-v3.2").sampler
    assert (sampler.width, sampler.height, sampler.steps, sampler.shift, sampler.guidance) == (1280, 720, 8, 5, 1)
    assert spec(tmp_path / "V3.2").sampler == spec(high, low_noise_model=str(low)).sampler == sampler
    assert spec(tmp_path / "V3.2", pipeline=A14B).sampler.steps == 40
    for first, second in ((low, high), (low.parent, high.parent)):
        with pytest.raises(UserError, match="swapped"):
            spec(first, low_noise_model=str(second))


def test_the_anisora_preset_downloads_its_own_experts_and_not_wans(tmp_path, folder_of, monkeypatch):
    from huggingface_hub.utils import filter_repo_objects

    from anialign.models.hub import model_folder

    anisora_copy(tmp_path / "hub/IndexTeam/Index-anisora")
    anisora_copy(tmp_path / "hub/IndexTeam/Index-anisora/older")
    shutil.copytree(folder_of(A14B), tmp_path / "hub/Wan-AI/Wan2.2-I2V-A14B-Diffusers")
    fetched = set()

    def download(repository, **patterns):
        root = tmp_path / "hub" / repository
        fetched.update(filter_repo_objects([str(path.relative_to(root)) for path in root.rglob("*")], **patterns))
        return root

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    replaced = spec("anisora-v3.2").parts().replaced
    model_folder.cache_clear()
    assert [place.name for place in replaced.values()] == ["high_noise_model", "low_noise_model"]
    folders = {str(Path(name).parent) for name in fetched if name.endswith(".safetensors")}
    assert folders == {"V3.2/high_noise_model", "V3.2/low_noise_model", "vae", "text_encoder"}


def test_a_prompt_gets_those_sentences_of_the_suffix_that_it_lacks(generator_of, tmp_path):
    sampler = spec("anisora-v3.2").sampler
    whole = "She waves. aesthetic score: 5.5. motion score: 4.0. There is no text in the video."
    assert sampler.full_prompt("She waves.") == sampler.full_prompt(whole) == whole
    assert sampler.full_prompt("She waves. Motion score: 2.0.").count("score") == 2
    ended, plain = generator_of("wan2.2-5b", prompt_suffix="jumps"), generator_of("wan2.2-5b")
    text = ended.model.encode("a girl", np.zeros((32, 64, 3), np.uint8))["text"]
    assert torch.equal(text, plain.model.encode_text("a girl jumps").cpu())
    assert SampleStore(tmp_path, ended).model_key != SampleStore(tmp_path, plain).model_key


@pytest.mark.parametrize(
    ("preset", "steps", "shift", "start"),
    [("wan2.1-14b", 40, 3, "镜头晃动，色调艳丽"), (A14B, 40, 5, "色调艳丽"), ("wan2.2-5b", 50, 5, "色调艳丽")],
)
def test_wan_samples_as_its_vendor_does_and_the_card_says_how(preset, steps, shift, start):
    adapter = {"pairs": 8, "objective": "gapo", "steps": 4, "round": 1}
    card = model_card(spec(preset), adapter, "diffusers", ["adapter.safetensors"], {})
    assert re.search(
        f"{steps} unipc steps, guidance .*, shift {shift}\n- Negative prompt: `{start}.*静态.*倒着走`", card
    )


def test_a_local_copy_of_a14b_samples_as_the_preset_does_unless_its_shift_was_edited(folder_of, tmp_path):
    folder = shutil.copytree(folder_of(A14B), tmp_path / "copy")
    config = folder / "transformer/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rope_max_seq_len": 1024}))
    assert spec(folder).sampler == spec(A14B).sampler
    scheduler = folder / "scheduler/scheduler_config.json"
    scheduler.write_text(json.dumps(json.loads(scheduler.read_text()) | {"flow_shift": 8}))
    assert spec(folder).sampler.shift == 8


@pytest.mark.parametrize(("model", "steps", "shift"), [("wan2.1-14b", 50, 3), (A14B, 40, 3)])
def test_the_first_releases_adapters_keep_their_sampler_and_the_upgrade_says_how_to(
    folder_of, tmp_path, monkeypatch, model, steps, shift
):
    released = json.loads((Path(__file__).parents[2] / "stored/adapter-2/adapter.json").read_text())
    released["base"]["generator"] |= {"model": str(folder_of(model)), "steps": None}
    write_manifest(tmp_path / "old", "adapter", released)
    now = spec(folder_of(model))
    then = replace(now.sampler, steps=steps, shift=shift, negative_prompt="")
    assert GeneratorSpec.behind(tmp_path / "old").sampler == then != now.sampler
    write_manifest(tmp_path / "new", "adapter", {"empty_because": None, "base": now.record})
    assert GeneratorSpec.behind(tmp_path / "new").sampler == now.sampler

    monkeypatch.chdir(tmp_path)
    Path("samples").mkdir()
    [warning] = changed_sampling(settings := Settings(generator=now.settings))
    advised = {name: json.loads(value) for name, value in re.findall(r"`(\w+): (.+?)`", warning)}
    kept = settings.changed({"generator": advised})
    assert (GeneratorSpec(kept.generator).sampler, list(changed_sampling(kept))) == (then, [])


def places(networks):
    """Return the file that each weight's memory is mapped from, as the kernel has it."""
    lines = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    files = {range(*(int(end, 16) for end in line[0].split("-"))): line[-1] for line in lines}
    addresses = [weight.data_ptr() for network in networks for weight in network.parameters()]
    return [next(file for span, file in files.items() if address in span) for address in addresses]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
@pytest.mark.parametrize("layout", ["diffusers", "vendor"])
def test_a_large_models_experts_are_cast_once_and_stay_mapped_for_processes_to_share(
    folder_of, generator_of, tmp_path, monkeypatch, layout
):
    monkeypatch.setenv("ANIALIGN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("anialign.models.generators.stored_weights.SHARD_BYTES", 2e4)
    pipeline = folder_of(A14B)
    files = {"model": str(vendor_folder(pipeline, tmp_path / "wan")), "pipeline": str(pipeline)}

    def experts(dtype):
        generator = generator_of(A14B, **files if layout == "vendor" else {})
        generator.preset, generator.device = replace(generator.preset, parameters=5e9), "cpu"
        generator.model.dtype = dtype
        return generator.model.experts

    assert all(
        place.endswith(".safetensors") and "cache/weights" not in place for place in places(experts(torch.float32))
    )
    first, second = experts(torch.bfloat16), experts(torch.bfloat16)
    assert places(first) == places(second)
    assert all("cache/weights" in place for place in places(first))
    stock = WanTransformer3DModel.from_pretrained(pipeline / "transformer_2", dtype=torch.bfloat16)
    torch.testing.assert_close(second[1].state_dict(), stock.state_dict(), atol=0, rtol=0)
