"""Our training step on a full-size transformer with random weights, beside a plain diffusers DPO step.

    python benchmarks/gpu_step.py cogvideox-5b wan2.2-a14b

Needs only torch, diffusers, transformers, peft, accelerate and pydantic, with the checkout on PYTHONPATH.
"""

import argparse
import copy
import json
import math
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from diffusers import CogVideoXTransformer3DModel, WanTransformer3DModel
from peft import LoraConfig
from safetensors.torch import save_file

from anialign.config.settings import Compute
from anialign.models.algorithms.base import Example
from anialign.models.algorithms.dpo import DPO
from anialign.models.devices import resolve_device
from anialign.models.generators.base import Tuning
from anialign.models.generators.cogvideox import CogVideoXFamily
from anialign.models.generators.lora.adapter import Adapter
from anialign.models.generators.model import GeneratorModel
from anialign.models.generators.wan import WanFamily
from anialign.models.generators.wan.model import Wan
from anialign.models.training.data import Noised, StoredClip, load
from anialign.models.training.distributed import Distributed
from anialign.models.training.trainer import Trainer

TRANSFORMERS = {
    "cogvideox-5b": (
        CogVideoXTransformer3DModel,
        {
            "num_attention_heads": 48,
            "num_layers": 42,
            "in_channels": 32,
            "use_rotary_positional_embeddings": True,
            "use_learned_positional_embeddings": True,
        },
    ),
    "wan2.2-a14b": (WanTransformer3DModel, {"num_attention_heads": 40, "num_layers": 40, "in_channels": 36}),
}
WAYS = {
    "ours": "anialign's step",
    "compiled": "ours with compute.compile=true",
    "frugal": "ours with generator.fp8=true",
    "offload": "ours with compute.offload=true",
    "plain": "both clips in one batch, a peft LoRA under autocast, the reference by switching it off",
    "copy": "plain, with a second copy as the reference, as in the paper",
}
H100_PEAK = 989.4e12


class RandomParts:
    """Stands in for a pipeline folder."""

    def __init__(self, model: str, layers: int | None) -> None:
        self.architecture, options = TRANSFORMERS[model]
        self.options = options | ({"num_layers": layers} if layers else {})
        if layers and model == "cogvideox-5b":
            # The table fits one size only.
            self.options["use_learned_positional_embeddings"] = False
        self.index = {"boundary_ratio": 0.9} if model == "wan2.2-a14b" else {}

    def config(self, part: str) -> dict[str, Any]:
        if part == "transformer":
            with init_empty_weights(include_buffers=True):
                return dict(self.architecture(**self.options).config)
        return {"scaling_factor": 0.7} if part == "vae" else {"rescale_betas_zero_snr": True, "snr_shift_scale": 1.0}

    def network(self, part: str, dtype: torch.dtype) -> torch.nn.Module:
        with init_empty_weights():
            model = self.architecture(**self.options)
        exact, device = set(model._keep_in_fp32_modules or ()), resolve_device()
        weights = {}
        for name, weight in model.state_dict().items():
            values = torch.randn(weight.shape, device=device) / math.sqrt(
                weight[0].numel() if weight.ndim > 1 else 2500
            )
            values += weight.ndim == 1 and name.endswith("weight")
            weights[name] = values.to("cpu", torch.float32 if exact & set(name.split(".")) else dtype)
        model.load_state_dict(weights, assign=True)
        return model.requires_grad_(False).eval()


def measure(model: str, way: str, steps: int, layers: int | None = None, scale: int = 1) -> dict[str, Any]:
    """Time steps of one pair each. `layers` and `scale` shrink the model and the clip, for a machine without a GPU."""
    family = CogVideoXFamily() if model in CogVideoXFamily.presets else WanFamily()
    preset, distributed, gpu = family.presets[model], Distributed(), torch.cuda.is_available()
    if way in ("plain", "copy"):
        # Plain trainers take the experts in separate runs.
        preset = replace(preset, experts=1)
    compute = Compute(compile=way == "compiled", offload=way == "offload")
    parts = RandomParts(model, layers)
    generator = family.model_class()(parts, preset, preset.sampler, compute, resolve_device(), fp8=way == "frugal")
    with tempfile.TemporaryDirectory() as folder:
        pair = _random_pair(generator, Path(folder), scale)
        if way in ("plain", "copy"):
            step = _plain_step(generator, pair, second_copy=way == "copy")
        else:
            trainer = Trainer(Adapter(generator, _tuning(generator), 0), DPO(), _tuning(generator), 0, distributed)
            step = lambda number: trainer.step([pair], number)["loss"]  # noqa: E731
        seconds, losses = [], []
        try:
            for number in range(1, steps + 2):
                start = time.perf_counter()
                losses.append(step(number))
                if gpu:
                    torch.cuda.synchronize()
                seconds.append(time.perf_counter() - start)
        except torch.OutOfMemoryError:
            return {"model": model, "way": way, "out_of_memory": True}
        linear, attention = _forward_flops(generator, pair.clips[0].load()[0].shape)
    # For each clip: the reference, the policy, and a backward pass that needs no gradient of a frozen weight.
    useful, typical = 2 * (3 * linear + 4 * attention), statistics.median(seconds[1:])
    figures = {"model": model, "way": way, "seconds": typical, "each_step": seconds, "losses": losses}
    if gpu:
        figures |= {
            "share_of_h100_peak": useful / typical / H100_PEAK,
            "share_with_recomputation": (useful + 2 * (linear + attention)) / typical / H100_PEAK,
            "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
            "reserved_gib": torch.cuda.max_memory_reserved() / 2**30,
            "card": torch.cuda.get_device_name(),
        }
    return figures


def _random_pair(generator: GeneratorModel, folder: Path, scale: int) -> Example:
    sampler = generator.sampler
    frames, height, width = (
        (sampler.frames - 1) // 4 // scale + 1,
        sampler.height // 8 // scale,
        sampler.width // 8 // scale,
    )
    if isinstance(generator, Wan):
        shape = (16, frames, height, width)
        condition = {"text": torch.randn(1, 512, 4096), "image": torch.randn(1, *shape)}
    else:
        shape = (frames, 16, height, width)
        condition = {"text": torch.randn(1, 226, 4096), "image_mean": torch.randn(1, 16, 1, height, width)}
    save_file(condition, folder / "condition")
    for side in ("won", "lost"):
        save_file({"latents": torch.randn(shape)}, folder / side)
    return Example(tuple(StoredClip(folder / "condition", folder / side) for side in ("won", "lost")), (1, 0))


def _tuning(generator: GeneratorModel) -> Tuning:
    return replace(generator.preset.tuning, beta=5000, learning_rate=1e-5, steps=1000)


def _plain_step(generator: GeneratorModel, pair: Example, second_copy: bool) -> Callable[[int], float]:
    """Only the family's noising and input layout are borrowed from anialign."""
    [policy], tuning = generator.experts, _tuning(generator)
    reference = copy.deepcopy(policy) if second_copy else policy
    policy.add_adapter(LoraConfig(r=tuning.rank, lora_alpha=tuning.rank, target_modules=list(tuning.targets)))
    weights = [weight for weight in policy.parameters() if weight.requires_grad]
    for weight in weights:
        weight.data = weight.data.float()
    optimiser = torch.optim.AdamW(weights, lr=tuning.learning_rate)

    def errors(transformer: torch.nn.Module, inputs: tuple[Any, ...]) -> torch.Tensor:
        generator.experts = [transformer, transformer]
        with torch.autocast(generator.device.type, torch.bfloat16, enabled=generator.dtype == torch.bfloat16):
            return generator.errors(*inputs)

    def step(number: int) -> float:
        inputs = load([Noised(clip, number, 0.8) for clip in pair.clips])
        with torch.no_grad():
            policy.disable_adapters()
            before = errors(reference, inputs)
            policy.enable_adapters()
        won, lost = errors(policy, inputs) - before
        loss = torch.nn.functional.softplus(tuning.beta / 2 * (won - lost))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return step


def _forward_flops(generator: GeneratorModel, shape: tuple[int, ...]) -> tuple[float, float]:
    """Return the operations that one clip takes in the blocks: in linear layers, and in attention."""
    config, tokens = generator.config, math.prod(shape) // 64
    width, layers = config["num_attention_heads"] * config["attention_head_dim"], config["num_layers"]
    if isinstance(generator, Wan):
        linear = 2 * tokens * (6 * width**2 + 2 * width * config["ffn_dim"]) + 4 * 512 * width**2
        return layers * linear, layers * 4 * tokens * (tokens + 512) * width
    tokens += config["max_text_seq_length"]
    return layers * 24 * tokens * width**2, layers * 4 * tokens**2 * width


if __name__ == "__main__":
    parser = argparse.ArgumentParser(epilog="; ".join(f"{name}: {meaning}" for name, meaning in WAYS.items()))
    parser.add_argument("models", nargs="+", choices=TRANSFORMERS)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["ours", "compiled", "plain", "copy"])
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one that warms up")
    arguments = parser.parse_args()
    # A process for each, so that none inherits another's memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in arguments.models:
            for chosen in arguments.ways:
                print(json.dumps(pool.submit(measure, name, chosen, arguments.steps).result()), flush=True)
