"""Each production generator against its stock diffusers pipeline. On a GPU, these run there in bf16."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_pipelines import MODELS

from anialign.formats import write_manifest
from anialign.models.generator.adapter import Adapter
from anialign.models.generator.description import ADAPTER_FILES
from anialign.models.generator.export import export
from anialign.models.generator.family import stacked
from anialign.models.generator.loras import wear
from anialign.models.generator.presets import Tuning
from anialign.models.training.clips import Clip, Pair
from anialign.models.training.step import Trainer
from anialign.models.training.team import Team
from anialign.settings import Sampling

PROMPT = "a  girl &amp; her cat jump"
IMAGES = np.random.default_rng(0).integers(256, size=(2, 4, 8, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
TUNING = Tuning(beta=50, learning_rate=1e-2, steps=6, rank=4)
GPU = torch.cuda.is_available()
# In levels of 255. A frame is rounded to whole levels; in bf16, batching alone moves it.
SAME, ROUNDING = (1.0, 2e-2) if GPU else (0.26, 1e-4)


def ours(source, sampler=None):
    generator, sampler = source.generator, sampler or source.sampler
    condition = stacked([generator.encode(PROMPT, image) for image in IMAGES])
    latents = generator.sample(condition, generator.encode_text(sampler.negative_prompt), [7, 8], sampler)
    return generator.decode(latents)[1].astype(float)


def theirs(pipeline, sampler):
    """The second image alone, on the seed that it has in our batch."""
    frames = pipeline(
        image=Image.fromarray(IMAGES[1]),
        prompt=PROMPT,
        negative_prompt=sampler.negative_prompt,
        width=sampler.width,
        height=sampler.height,
        num_frames=sampler.frames,
        num_inference_steps=sampler.steps,
        guidance_scale=sampler.guidance,
        generator=torch.Generator().manual_seed(8),
        output_type="np",
        **{"use_dynamic_cfg": True} if sampler.dynamic_guidance else {},
    ).frames[0]
    return 255 * frames


def distance(first, second):
    assert first.shape == second.shape == (9, 32, 64, 3)
    return np.abs(first - second).mean()


def saved(source, adapter, folder):
    write_manifest(folder, "adapter", {"empty_because": None, "base": source.record})
    adapter.save([folder / name for name in ADAPTER_FILES])
    return folder


def pairs_of(source, folder):
    generator = source.generator
    condition = generator.encode(PROMPT, IMAGES[0])
    save_file(condition, folder / "condition")
    latents = generator.sample(stacked([condition] * 4), condition["text"], range(4), source.sampler)
    for number, own in enumerate(latents):
        save_file({"latents": own.contiguous()}, folder / str(number))
    clips = [Clip(folder / "condition", folder / str(number)) for number in range(4)]
    return [Pair(clips[0], clips[1], 1, 0), Pair(clips[2], clips[3], 1, 0)]


@pytest.mark.parametrize("model", MODELS)
def test_sampling_matches_the_stock_pipeline(source_of, stock_of, model):
    source = source_of(model, negative_prompt="blurry")
    assert distance(ours(source), theirs(stock_of(model), source.sampler)) < SAME


@pytest.mark.parametrize(("model", "scheduler"), [("cogvideox-5b", "ddim"), ("wan2.2-a14b", "euler")])
def test_the_sampler_that_a_studio_renders_with_matches_too(source_of, stock_of, model, scheduler):
    from diffusers import CogVideoXDDIMScheduler, FlowMatchEulerDiscreteScheduler

    source, stock, euler = source_of(model), stock_of(model), scheduler == "euler"
    sampler = source.rendering(Sampling(scheduler=scheduler, steps=3, guidance=1, shift=8 if euler else None))
    ddim = CogVideoXDDIMScheduler.from_config(stock.scheduler.config)
    stock.scheduler = FlowMatchEulerDiscreteScheduler(shift=8) if euler else ddim
    assert distance(ours(source, sampler), theirs(stock, sampler)) < SAME


@pytest.mark.parametrize("model", MODELS)
def test_one_clip_of_a_batch_goes_on_from_its_preview_to_the_same_end_and_repeats_no_pass(source_of, model):
    source, passes = source_of(model), []
    generator, sampler = source.generator, replace(source.sampler, guided_share=0.75)
    conditions, negative = [generator.encode(PROMPT, image) for image in IMAGES], generator.encode_text("")
    cleans, predictions = zip(*generator.sampling(stacked(conditions), negative, [7, 8], sampler), strict=True)
    for expert in generator.experts:
        expert.register_forward_pre_hook(lambda *_: passes.append(1))
    resumed = generator.sample(conditions[1], negative, [8], sampler, [each[1:] for each in predictions[:2]])
    assert distance(generator.decode(resumed)[0].astype(float), generator.decode(cleans[-1])[1]) < SAME
    assert len(passes) == 2 + 1


@pytest.mark.parametrize("model", ["cogvideox-5b", "wan2.2-a14b"])
def test_a_perfect_prediction_previews_the_clean_clip(source_of, model):
    generator = source_of(model).generator
    clean, noise = torch.randn(2, 3, 4, 4, 2, 2, device=generator.device)
    timesteps = generator.timesteps_at(torch.tensor([0.1, 0.6, 1.0])).to(generator.device)
    noisy, target = generator.add_noise(clean, noise, timesteps), generator.target(clean, noise, timesteps)
    torch.testing.assert_close(generator.denoised(noisy, target, timesteps), clean, atol=1e-4, rtol=0)


@pytest.mark.parametrize("model", MODELS)
def test_training_feeds_the_transformer_what_the_stock_pipeline_does(source_of, stock_of, model):
    source, stock, fed = source_of(model, guidance=1, dynamic_guidance=False), stock_of(model), []
    generator, wan = source.generator, model.startswith("wan")
    condition = generator.encode(PROMPT, IMAGES[1])
    for expert in (stock.components.get("transformer_2") or stock.transformer, generator.experts[-1]):
        expert.register_forward_pre_hook(lambda _, __, inputs: fed.append(inputs), with_kwargs=True)
    theirs(stock, source.sampler)
    expected = fed[-1]
    timestep, noisy = expected["timestep"].max().item(), expected["hidden_states"].float()
    # The clean clip that this noise turns into the stock pipeline's last input, by the published formulas.
    noisy = noisy[:, :4] if wan else noisy[:, :, :4]
    noise, share = torch.randn_like(noisy), timestep / 1000
    if wan:
        clean, position = (noisy - share * noise) / (1 - share), share / (3 - 2 * share)
    else:
        signal = stock.scheduler.alphas_cumprod[timestep].item()
        clean, position = (noisy - (1 - signal) ** 0.5 * noise) / signal**0.5, share + 1e-4
    if model == "wan2.2-5b":
        clean[:, :, 0] = 5

    outputs = []
    generator.experts[-1].register_forward_hook(lambda _, __, output: outputs.append(output[0].float()))
    error = generator.errors(clean, condition, noise, torch.tensor([position], dtype=torch.float64))
    for name in set(expected) - {"attention_kwargs", "return_dict"}:
        torch.testing.assert_close(fed[-1][name], expected[name], atol=ROUNDING, rtol=ROUNDING, check_dtype=False)
    target = noise - clean if wan else signal**0.5 * noise - (1 - signal) ** 0.5 * clean
    missed = (outputs[0] - target)[:, :, 1:] if model == "wan2.2-5b" else outputs[0] - target
    assert error.item() == pytest.approx(missed.square().mean().item(), rel=1e-4)

    generator.errors(clean, generator.encode(PROMPT, IMAGES[0]), noise, torch.tensor([position]))
    assert (outputs[1] - outputs[0]).abs().max() > 1e-2, "another image must change the prediction"


@pytest.mark.parametrize(
    ("model", "styled"), [*((model, False) for model in MODELS), ("wan2.2-a14b", True), ("cogvideox-5b", True)]
)
def test_an_exported_adapter_gives_our_clip_in_the_stock_pipeline(
    source_of, stock_of, style_lora, tmp_path, model, styled
):
    style = style_lora(stock_of(model).transformer) if styled else None
    two = model == "wan2.2-a14b"
    source = source_of(model, loras=[{"file": style, "strength": 0.6, "expert": "low" if two else "both"}] * styled)

    def stock_with(files=()):
        stock, names = stock_of(model), {}
        for number, file in enumerate(files):
            stock.load_lora_weights(
                file, adapter_name=f"ours{number}", **{"load_into_transformer_2": True} if number else {}
            )
            names[f"ours{number}"] = 1
        if style:
            stock.load_lora_weights(style, adapter_name="style", **{"load_into_transformer_2": True} if two else {})
            stock.set_adapters([*names, "style"], [*names.values(), 0.6])
        return theirs(stock, source.sampler)

    def exported(form, name):
        trained = saved(source, adapter, tmp_path / f"{name}-{form}-adapter")
        return [
            tmp_path / f"{name}-{form}" / file for file in export(source, trained, form, tmp_path / f"{name}-{form}")
        ]

    adapter, base = Adapter(source.generator, TUNING, seed=0), stock_with()
    assert distance(ours(source), base) < SAME
    assert distance(stock_with(exported("diffusers", "untrained")), base) < 1e-3
    if styled:
        assert distance(base, theirs(stock_of(model), source.sampler)) > 2 * SAME

    for vector in adapter.vectors:
        vector.data += 0.3 * torch.randn_like(vector)
    adapter.apply()
    tuned = ours(source)
    assert distance(tuned, base) > 2 * SAME
    with adapter.off():
        assert distance(ours(source), base) < SAME
    for form in ("diffusers", "comfyui"):
        files = exported(form, "tuned")
        assert distance(stock_with(files), tuned) < SAME
    if model.startswith("wan"):
        assert "diffusion_model.blocks.1.cross_attn.o.lora_B.weight" in load_file(files[-1])
    wear(source.generator, source.sampler.loras + source.adapter(tmp_path / "tuned-diffusers-adapter"))
    assert distance(ours(source), tuned) < 0.01
    exported("merged", "tuned")
    assert distance(theirs(stock_of(model, tmp_path / "tuned-merged"), source.sampler), tuned) < SAME


@pytest.mark.parametrize("model", MODELS)
def test_every_expert_learns_from_a_loss_that_starts_at_ln_2(source_of, tmp_path, model):
    source = source_of(model)
    pairs, adapter = pairs_of(source, tmp_path), Adapter(source.generator, TUNING, seed=0)
    before = [vector.detach().clone() for vector in adapter.vectors]
    trainer = Trainer(adapter, "gapo", TUNING, 0, Team())
    losses = [trainer.step(pairs, step)["loss"] for step in range(1, 7)]
    assert losses[0] == pytest.approx(math.log(2), abs=ROUNDING)
    assert not any(torch.equal(*both) for both in zip(before, adapter.vectors, strict=True))
    assert math.isfinite(trainer.held_out_error([pairs[0].won]))


@pytest.mark.parametrize("model", ["cogvideox-5b", "wan2.2-a14b"])
@pytest.mark.parametrize(
    "way", ["one clip at a time", "offload", "fp8", pytest.param("compile", marks=pytest.mark.slow)]
)
def test_saving_memory_or_time_leaves_the_gradient_as_it_is(source_of, tmp_path, model, way):
    pairs = pairs_of(source_of(model), tmp_path)

    def gradient(source):
        adapter = Adapter(source.generator, TUNING, seed=0)
        for vector in adapter.vectors:
            vector.data.copy_(0.1 * torch.randn(len(vector), generator=torch.Generator().manual_seed(0)))
        adapter.apply()
        Trainer(adapter, "gapo", replace(TUNING, beta=5), 0, Team()).step(pairs, 1)
        return next(vector.grad for vector in adapter.vectors if vector.grad is not None)

    frugal = source_of(model, offload=way == "offload", fp8=way == "fp8")
    frugal.preset = replace(frugal.preset, parameters=5e9)
    frugal.compute = frugal.compute.model_copy(update={"compile": way == "compile"})
    plain = gradient(source_of(model))
    assert (gradient(frugal) - plain).norm() / plain.norm() < (0.3 if way == "fp8" else 5 * ROUNDING)
    types = {weight.dtype for weight in frugal.generator.experts[0].parameters()}
    assert (torch.float8_e4m3fn in types) == (way == "fp8")
    assert way != "compile" or torch._dynamo.utils.counters["stats"]["unique_graphs"]


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_only_one_expert_is_on_the_gpu_at_a_time(source_of):
    source = source_of("wan2.2-a14b")
    ours(source)
    assert [expert.proj_out.weight.device.type for expert in source.generator.experts] == ["cpu", "cuda"]
