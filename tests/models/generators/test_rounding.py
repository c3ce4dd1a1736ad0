"""What is left of a small adapter once it is merged into bf16 weights."""

import re

import pytest
import torch
from diffusers import DiffusionPipeline
from safetensors.torch import load_file, save_file

from anialign.cli.registry import Form, export
from anialign.io.formats import write_manifest
from anialign.models.generators.spec import ADAPTER_FILES

MODEL = "wan2.2-5b"


@pytest.fixture
def trained(folder_of, generator_of, tmp_path):
    """A base in bf16, an adapter whose changes are smaller than its rounding, and those changes by weight."""
    pipeline = DiffusionPipeline.from_pretrained(folder_of(MODEL), dtype=torch.bfloat16)
    pipeline.save_pretrained(tmp_path / "base")
    stream, tensors, changes = torch.Generator().manual_seed(0), {}, {}
    for name, layer in pipeline.transformer.named_modules():
        if name.endswith(("to_q", "to_k", "to_v", "to_out.0")):
            down, up = (0.01 * torch.randn(shape, generator=stream) for shape in ((2, 24), (layer.out_features, 2)))
            tensors |= {f"transformer.{name}.lora_A.weight": down, f"transformer.{name}.lora_B.weight": up}
            changes[f"{name}.weight"] = up @ down
    facts = {"objective": "gapo", "pairs": 8, "steps": 4, "round": 1, "empty_because": None}
    base = generator_of(MODEL, model=str(tmp_path / "base")).record
    write_manifest(tmp_path / "adapter", "adapter", facts | {"base": base})
    save_file(tensors, tmp_path / "adapter" / ADAPTER_FILES[0])
    return pipeline, changes


def share_in(weights, changes, folder):
    base = load_file(folder / "base/transformer/diffusion_pytorch_model.safetensors")
    kept = sum(((weights[name].float() - base[name].float()) * change).sum() for name, change in changes.items())
    return (kept / sum(change.square().sum() for change in changes.values())).item()


def test_the_card_says_how_much_of_the_adapter_fusing_leaves_and_what_to_do(trained, tmp_path):
    pipeline, changes = trained
    export(tmp_path / "out", Form.DIFFUSERS, str(tmp_path / "adapter"))
    pipeline.load_lora_weights(tmp_path / "out")
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    fused, card = (
        share_in(pipeline.transformer.state_dict(), changes, tmp_path),
        (tmp_path / "out/README.md").read_text(),
    )
    assert fused < 0.8
    assert int(re.search(r"bf16 keeps (\d+)%.*Do not call `fuse_lora`", card)[1]) / 100 == pytest.approx(
        fused, abs=0.02
    )


def test_the_merged_bf16_export_keeps_the_adapter(trained, tmp_path):
    export(tmp_path / "out", Form.MERGED_BF16, str(tmp_path / "adapter"))
    loaded = DiffusionPipeline.from_pretrained(tmp_path / "out", dtype=torch.bfloat16).transformer.state_dict()
    assert share_in(loaded, trained[1], tmp_path) == pytest.approx(1, abs=0.06)


def test_an_export_needs_no_base_weights_and_then_says_that_it_measured_nothing(trained, tmp_path):
    (tmp_path / "base/transformer/diffusion_pytorch_model.safetensors").unlink()
    export(tmp_path / "out", Form.COMFYUI, str(tmp_path / "adapter"))
    assert "was not measured" in (tmp_path / "out/README.md").read_text()
