"""Each trainer's LoRA layout, against weights that are merged by hand."""

import json
import shutil
from copy import deepcopy

import pytest
import torch
from diffusers import WanTransformer3DModel
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from anialign.config.settings import Lora
from anialign.errors import UserError
from anialign.io.files import digest, file_digest
from anialign.io.formats import write_manifest
from anialign.models.generators.base import Tuning
from anialign.models.generators.lora.adapter import Adapter
from anialign.models.generators.lora.export import export
from anialign.models.generators.lora.loading import set_loras
from anialign.models.generators.spec import ADAPTER_FILES, lora_digests

MODEL, RANK, ALPHA, STRENGTH = "wan2.1-14b", 4, 2, 0.7
# From the vendor's names to diffusers'. Only the second block is covered.
LAYERS = {
    "blocks.1.self_attn.q": "blocks.1.attn1.to_q",
    "blocks.1.cross_attn.o": "blocks.1.attn2.to_out.0",
    "blocks.1.cross_attn.v_img": "blocks.1.attn2.add_v_proj",
    "blocks.1.ffn.0": "blocks.1.ffn.net.0.proj",
    "head.head": "proj_out",
    "patch_embedding": "patch_embedding",
    "text_embedding.2": "condition_embedder.text_embedder.linear_2",
    "time_embedding.0": "condition_embedder.time_embedder.linear_1",
    "time_projection.1": "condition_embedder.time_proj",
    "img_emb.proj.1": "condition_embedder.image_embedder.ff.net.0.proj",
}
DIFFS = {
    "blocks.0.self_attn.norm_q.diff": "blocks.0.attn1.norm_q.weight",
    "blocks.0.self_attn.v.diff": "blocks.0.attn1.to_v.weight",
    "blocks.0.norm3.diff": "blocks.0.norm2.weight",
    "blocks.0.norm3.diff_b": "blocks.0.norm2.bias",
    "blocks.0.diff_m": "blocks.0.scale_shift_table",
    "blocks.1.modulation.diff": "blocks.1.scale_shift_table",
    "blocks.1.self_attn.q.diff_b": "blocks.1.attn1.to_q.bias",
    "blocks.1.ffn.2.diff_b": "blocks.1.ffn.net.2.bias",
    "head.diff_m": "scale_shift_table",
    "head.head.diff": "proj_out.weight",
    "patch_embedding.diff": "patch_embedding.weight",
}
IN_DIFFUSERS = {"lora_adapter_metadata": json.dumps({"transformer.r": RANK, "transformer.lora_alpha": ALPHA})}
# A key's pattern, the names of the two matrices, and where alpha is.
LAYOUTS = {
    "musubi": ("lora_unet_{kohya}.{}", "lora_down.weight", "lora_up.weight", "tensor"),
    "kohya's metadata": ("lora_unet_{kohya}.{}", "lora_down.weight", "lora_up.weight", {"ss_network_alpha": "2.0"}),
    "diffusion-pipe": ("diffusion_model.{vendor}.{}", "lora_A.weight", "lora_B.weight", None),
    "lightx2v": ("diffusion_model.{vendor}.{}", "lora_down.weight", "lora_up.weight", "tensor"),
    "DiffSynth": ("{vendor}.{}", "lora_A.default.weight", "lora_B.default.weight", None),
    "peft's metadata": ("base_model.model.{diffusers}.{}", "lora_A.weight", "lora_B.weight", {"lora_alpha": "2"}),
    "diffusers": ("transformer.{diffusers}.{}", "lora_A.weight", "lora_B.weight", IN_DIFFUSERS),
    "a raw state dict": ("transformer.{diffusers}.{}", "lora_A.default.weight", "lora_B.default.weight", None),
}


@pytest.fixture
def base(folder_of):
    return WanTransformer3DModel.from_pretrained(folder_of(MODEL) / "transformer")


@pytest.fixture
def generator_on_cpu(generator_of):
    def lazy(name=MODEL, **changes):
        generator = generator_of(name, **changes)
        generator.device = "cpu"
        return generator

    return lazy


def written(layout, base, folder):
    """Write a LoRA, and return it with a copy of the transformer that has it merged in."""
    pattern, down_name, up_name, alpha = LAYOUTS[layout]
    merged, stream, tensors = deepcopy(base), torch.Generator().manual_seed(0), {}
    for vendor, ours in LAYERS.items():
        weight, names = merged.get_parameter(f"{ours}.weight"), {"kohya": vendor.replace(".", "_"), "vendor": vendor}
        down = 0.3 * torch.randn(RANK, *weight.shape[1:], generator=stream)
        up = 0.3 * torch.randn(len(weight), RANK, *[1] * (weight.ndim - 2), generator=stream)
        weight.data += STRENGTH * (ALPHA / RANK if alpha else 1) * torch.einsum("or,r...->o...", up.flatten(1), down)
        own = {down_name: down, up_name: up} | ({"alpha": torch.tensor(ALPHA)} if alpha == "tensor" else {})
        tensors |= {pattern.format(name, diffusers=ours, **names): tensor for name, tensor in own.items()}
    for key, ours in DIFFS.items() if layout == "lightx2v" else ():
        tensors[f"diffusion_model.{key}"] = diff = 0.3 * torch.randn(merged.get_parameter(ours).shape, generator=stream)
        merged.get_parameter(ours).data += STRENGTH * diff
    save_file(tensors, file := folder / f"{layout}.safetensors", alpha if isinstance(alpha, dict) else None)
    return Lora(file=str(file), strength=STRENGTH), merged


@torch.no_grad()
def output(transformer):
    stream = torch.Generator().manual_seed(1)
    latents, text, image = (
        torch.randn(shape, generator=stream) for shape in ((1, 12, 2, 4, 4), (1, 512, 16), (1, 5, 8))
    )
    return transformer(latents, torch.tensor([500.0]), text, image).sample


def assert_same(first, second):
    torch.testing.assert_close(output(first), output(second), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_lora_does_what_merging_it_by_hand_does(generator_on_cpu, base, tmp_path, layout):
    lora, merged = written(layout, base, tmp_path)
    set_loras(model := generator_on_cpu().model, [lora])
    assert_same(model.experts[0], merged)


@pytest.mark.parametrize(
    "options", [{}, {"use_rslora": True}, {"rank_pattern": {"to_v": 2}, "alpha_pattern": {"to_q": 9}}]
)
def test_a_lora_that_peft_saved_does_what_it_did_in_peft(generator_on_cpu, base, tmp_path, options):
    config = LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=["to_q", "to_v"], init_lora_weights=False, **options)
    (trained := get_peft_model(base, config)).save_pretrained(tmp_path)
    set_loras(model := generator_on_cpu().model, [Lora(file=str(tmp_path / "adapter_model.safetensors"))])
    assert_same(model.experts[0], trained)


@pytest.mark.parametrize("offload", [False, True])
def test_loras_add_up_and_leave_nothing_behind_when_they_are_switched(generator_on_cpu, base, tmp_path, offload):
    fast, with_fast = written("lightx2v", base, tmp_path)
    style, with_both = written("musubi", with_fast, tmp_path)
    model = generator_on_cpu(offload=offload).model
    for loras, expected in (([fast, style], with_both), ([fast], with_fast), ([], base)):
        set_loras(model, loras)
        assert_same(model.experts[0], expected)


def test_with_fp8_a_lora_is_added_to_the_rounded_weights_and_is_not_rounded_itself(generator_on_cpu, base, tmp_path):
    model = generator_on_cpu(fp8=True).model
    base.load_state_dict(model.experts[0].state_dict())
    lora, merged = written("lightx2v", base, tmp_path)
    for loras, expected in (([lora], merged), ([], base)):
        set_loras(model, loras)
        assert_same(model.experts[0], expected)


@pytest.fixture
def process_group(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'group'}", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("sharded", [False, True])
def test_an_adapter_trains_on_top_of_a_lora_and_switches_off_to_it(generator_on_cpu, base, tmp_path, request, sharded):
    lora, merged = written("lightx2v", base, tmp_path)
    generator = generator_on_cpu(loras=[lora])
    if sharded:
        request.getfixturevalue("process_group")
        generator.compute.parallelism = "fsdp"
    adapter, [expert] = Adapter(generator.model, Tuning(rank=2, learning_rate=1), seed=0), generator.model.experts
    assert any(hasattr(weight, "placements") for weight in expert.parameters()) == sharded
    adapter.vectors[0].data += 0.3
    adapter.apply()
    assert (output(expert) - output(merged)).abs().max() > 0.01
    assert adapter.gradient(output.__wrapped__(expert).square().mean(), 0).any()
    with adapter.off():
        assert_same(expert, merged)


def test_the_merged_export_has_all_of_a_lora(generator_on_cpu, base, tmp_path):
    lora, merged = written("lightx2v", base, tmp_path)
    generator = generator_on_cpu(loras=[lora])
    write_manifest(tmp_path / "adapter", "adapter", {"empty_because": None, "base": generator.record})
    Adapter(generator.model, Tuning(rank=2), seed=0).save([tmp_path / "adapter" / ADAPTER_FILES[0]])
    export(generator, tmp_path / "adapter", "merged", tmp_path / "out")
    exported = load_file(tmp_path / "out/transformer/diffusion_pytorch_model.safetensors")
    torch.testing.assert_close(exported, dict(merged.state_dict()))


Q = "diffusion_model.blocks.1.self_attn.q"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({f"{Q}.dora_scale": torch.ones(24)}, "a DoRA"),
        ({f"{Q}.lokr_w1": torch.ones(2, 2)}, "LyCORIS"),
        ({"lora_te_encoder_q.lora_up.weight": torch.ones(2, 2)}, "text encoder"),
        ({f"{Q}.weight": torch.ones(24, 24)}, "q.weight is none of a LoRA's tensors"),
        ({f"{Q}.lora_B.weight": None}, "self_attn.q lacks one of its two matrices"),
        ({f"{Q}.lora_B.other.weight": torch.ones(24, RANK)}, "two adapters"),
        ({f"{Q}.lora_A.weight": torch.ones(RANK, 48)}, r"is \[4, 48\], where this model needs \[4, 24\]"),
        ({f"{Q}.diff_b": torch.ones(1)}, "another size"),
        ({f"{Q}.diff_b": torch.full((24,), torch.nan)}, "NaN"),
        ({"diffusion_model.blocks.2.diff_m": torch.ones(1, 6, 24)}, "no weight for diffusion_model.blocks.2.diff_m"),
    ],
)
def test_a_lora_that_cannot_take_full_effect_is_refused_with_the_cause_and_no_weights(
    generator_of, folder_of, base, tmp_path, changes, cause
):
    lora, _ = written("diffusion-pipe", base, tmp_path)
    tensors = {key: tensor.clone() for key, tensor in (load_file(lora.file) | changes).items() if tensor is not None}
    save_file(tensors, lora.file)
    configs = shutil.copytree(folder_of(MODEL), tmp_path / "configs", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(UserError, match=cause):
        generator_of(MODEL, model=str(configs), loras=[lora]).check_files()


def test_wan_21s_clip_layers_are_left_out_of_wan_22_aloud(generator_of, base, tmp_path, capsys):
    lora, _ = written("lightx2v", base, tmp_path)
    generator_of("wan2.2-a14b", loras=[lora]).check_files()
    assert "are for an input that this model lacks" in capsys.readouterr().err


@pytest.mark.parametrize(
    "layout", ["musubi", "diffusion-pipe", "diffusers", "lightx2v", "a raw state dict", "kohya's metadata"]
)
def test_only_a_lora_that_the_first_release_misread_names_its_clips_anew(generator_of, base, tmp_path, layout):
    lora, _ = written(layout, base, tmp_path)
    first_name = digest([(file_digest(tmp_path / lora.file), STRENGTH, "both")])
    assert (digest(lora_digests((lora,))) == first_name) == (layout in ("musubi", "diffusion-pipe", "diffusers"))
    generator = generator_of(MODEL, loras=[lora])
    write_manifest(tmp_path, "adapter", {"empty_because": None, "base": generator.record | {"loras": first_name}})
    assert generator.adapter(tmp_path)
