"""Every network runs on the device that it is handed. The `meta` device stands for one that is not the default."""

import ast
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from anialign import Reward, workspace
from anialign.config.settings import EvaluateSettings, GeneratorSettings
from anialign.models.devices import resolve_device
from anialign.models.evaluation.metrics.built_in import BuiltIn
from anialign.models.generators.spec import LazyGenerator


def devices_of(network):
    return {tensor.device.type for tensor in (*network.parameters(), *network.buffers())}


@pytest.mark.parametrize(
    ("rank", "gpus", "given", "resolved"),
    [
        ("3", 8, None, "cuda:3"),
        ("3", 8, "cuda", "cuda:3"),
        ("3", 8, "cuda:5", "cuda:5"),
        ("3", 8, "cpu", "cpu"),
        ("3", 1, None, "cuda:0"),
        ("3", 0, None, "cpu"),
        (None, 8, None, "cuda:0"),
    ],
)
def test_a_pool_thread_gets_the_gpu_of_its_process(monkeypatch, rank, gpus, given, resolved):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setenv("LOCAL_RANK", rank) if rank else monkeypatch.delenv("LOCAL_RANK", raising=False)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(resolve_device, given).result() == torch.device(resolved)


def test_only_one_module_chooses_a_gpu():
    def choices(source):
        nodes = list(ast.walk(ast.parse(source)))
        compared = [side for node in nodes if isinstance(node, ast.Compare) for side in (node.left, *node.comparators)]
        return any(
            (isinstance(node, ast.Constant) and str(node.value).partition(":")[0] == "cuda" and node not in compared)
            or (isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "cuda")
            for node in nodes
        )

    assert [choices(line) for line in ("a.to('cuda')", "a.cuda()", "a.type == 'cuda'")] == [True, True, False]
    packages = [workspace.PACKAGE / name for name in ("", "models", "tasks", "flows")]
    sources = {file.resolve(): file.read_text() for package in packages for file in package.rglob("*.py")}
    assert [file.name for file, source in sources.items() if "cuda" in source and choices(source)] == ["devices.py"]


def test_the_evaluations_network_is_on_the_device_given():
    network = BuiltIn(EvaluateSettings().network, "meta")._embed
    assert devices_of(network.model) | {network.mean.device.type, network.std.device.type} == {"meta"}


def test_the_rewards_backbones_are_on_the_device_given():
    extractor = Reward.load("standard", device="meta").model.anime.extractor
    for role in ("patches", "image_text", "video_text"):
        assert devices_of(extractor.network(role).model) == {"meta"}, role


def test_the_generators_encoders_are_on_the_device_given():
    model = LazyGenerator(GeneratorSettings(), device="meta").model
    assert devices_of(model.vae) | devices_of(model.encoder("text_encoder", model.dtype)) == {"meta"}
    assert model.tokens("a girl waves", 16).input_ids.is_meta
