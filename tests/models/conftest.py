from functools import cache

import pytest
import torch
from diffusers import DiffusionPipeline
from safetensors.torch import save_file
from tiny_pipelines import SHAPE, tiny_pipeline

from anialign import Reward
from anialign.config.settings import Compute, GeneratorSettings
from anialign.models.generators.spec import LazyGenerator


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    @cache
    def saved(model):
        folder = tmp_path_factory.mktemp("pipeline") / model
        tiny_pipeline(model).save_pretrained(folder)
        return folder

    return saved


@pytest.fixture
def generator_of(folder_of):
    def lazy(name, offload=False, **changes):
        settings = {"model": str(folder_of(name)), "steps": 4, **SHAPE, **changes}
        # The stock pipeline samples with its own config's shift, which for A14B is not the vendor's.
        settings = {"shift": 3} | settings if name.endswith("a14b") else settings
        return LazyGenerator(GeneratorSettings(**settings), Compute(offload=offload))

    return lazy


@pytest.fixture
def stock_of(folder_of):
    """As a user loads it: on a GPU in bf16, but for Wan's VAE and image encoder."""

    def stock(model, folder=None):
        if not torch.cuda.is_available():
            return DiffusionPipeline.from_pretrained(folder or folder_of(model))
        exact = {"vae": torch.float32, "image_encoder": torch.float32} if model.startswith("wan") else {}
        types = {"default": torch.bfloat16, **exact}
        return DiffusionPipeline.from_pretrained(folder or folder_of(model), dtype=types).to("cuda")

    return stock


@pytest.fixture
def style_lora(tmp_path):
    """Writes a LoRA for a transformer's queries and feed-forward layers."""

    def write(transformer, name="style"):
        stream, tensors = torch.Generator().manual_seed(len(name)), {}
        for key, layer in transformer.named_modules():
            if key.endswith(("to_q", "net.2")) and "blocks" in key:
                for part, shape in (("A", (2, layer.in_features)), ("B", (layer.out_features, 2))):
                    tensors[f"transformer.{key}.lora_{part}.weight"] = torch.randn(shape, generator=stream)
        save_file(tensors, tmp_path / f"{name}.safetensors")
        return str(tmp_path / f"{name}.safetensors")

    return write


@pytest.fixture(scope="session")
def brightness():
    """A reward that needs no network, and tells any two clips apart."""

    def brightness(samples):
        return [float(sample.frames.mean()) / 255 for sample in samples]

    return Reward.of({"brightness": brightness})
