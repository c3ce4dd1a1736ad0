"""Each production generator against its stock diffusers pipeline. On a GPU, these run there in bf16."""

import math
from dataclasses import replace

import pytest
import torch
from diffusers import DiffusionPipeline
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_pipelines import GPU, IMAGES, MODELS, PROMPT, ROUNDING, SAME, SAME_IN_FP32, SHAPE, distance, stock_frames

from anialign import Generator, train
from anialign.config.settings import Sampling
from anialign.io.formats import write_manifest
from anialign.io.images import write_png
from anialign.io.video import read_frames
from anialign.models.algorithms.base import Example
from anialign.models.algorithms.gapo import GAPO
from anialign.models.generators.base import Tuning
from anialign.models.generators.lora.adapter import Adapter
from anialign.models.generators.lora.export import export
from anialign.models.generators.lora.loading import set_loras
from anialign.models.generators.model import stacked
from anialign.models.generators.spec import ADAPTER_FILES
from anialign.models.sampling.store import Condition, Request, SampleStore
from anialign.models.training.data import StoredClip
from anialign.models.training.distributed import Distributed
from anialign.models.training.trainer import Trainer

TUNING = Tuning(beta=50, learning_rate=1e-2, steps=6, rank=4)


def ours(generator, sampler=None):
    model, sampler = generator.model, sampler or generator.sampler
    condition = stacked([model.encode(PROMPT, image) for image in IMAGES])
    latents = model.sample(condition, model.encode_text(sampler.negative_prompt), [7, 8], sampler)
    return model.decode(latents)[1].astype(float)


def theirs(pipeline, sampler):
    """The second image alone, on the seed that it has in our batch."""
    return stock_frames(pipeline, sampler, PROMPT, 8, image=Image.fromarray(IMAGES[1]))


def as_large(generator):
    """Make a tiny model run as a production one does: a clip at a time, and decoded in tiles."""
    generator.preset = replace(generator.preset, parameters=5e9)
    return generator


def saved(generator, adapter, folder):
    write_manifest(folder, "adapter", {"empty_because": None, "base": generator.record})
    adapter.save([folder / name for name in ADAPTER_FILES])
    return folder


def pairs_of(generator, folder):
    model = generator.model
    condition = model.encode(PROMPT, IMAGES[0])
    save_file(condition, folder / "condition")
    latents = model.sample(stacked([condition] * 4), condition["text"], range(4), generator.sampler)
    for number, clip in enumerate(latents):
        save_file({"latents": clip.contiguous()}, folder / str(number))
    clips = [StoredClip(folder / "condition", folder / str(number)) for number in range(4)]
    return [Example(tuple(clips[:2]), (1, 0)), Example(tuple(clips[2:]), (1, 0))]


@pytest.mark.parametrize("preset", MODELS)
def test_sampling_matches_the_stock_pipeline(generator_of, stock_of, preset):
    generator = generator_of(preset, negative_prompt="blurry")
    assert distance(ours(generator), theirs(stock_of(preset), generator.sampler)) < SAME


def test_in_bf16_a_batch_embeds_its_negative_prompt_as_the_stock_pipeline_does(folder_of, generator_of):
    generator, embedded = generator_of("cogvideox-5b", steps=1), []
    stock = DiffusionPipeline.from_pretrained(folder_of("cogvideox-5b"), dtype=torch.bfloat16)
    generator.device = "cpu"
    generator.model.dtype = torch.bfloat16
    for transformer in (generator.model.experts[0], stock.transformer):
        transformer.patch_embed.register_forward_hook(lambda _, __, output: embedded.append(output))
    ours(generator), theirs(stock, generator.sampler)
    _, unguided, both_halves = embedded
    assert torch.equal(unguided[1], both_halves[0])


@pytest.mark.parametrize(("preset", "scheduler"), [("cogvideox-5b", "ddim"), ("wan2.2-a14b", "euler")])
def test_the_sampler_that_a_studio_renders_with_matches_too(generator_of, stock_of, preset, scheduler):
    from diffusers import CogVideoXDDIMScheduler, FlowMatchEulerDiscreteScheduler

    generator, stock, euler = generator_of(preset), stock_of(preset), scheduler == "euler"
    sampler = generator.rendering(Sampling(scheduler=scheduler, steps=3, guidance=1, shift=8 if euler else None))
    ddim = CogVideoXDDIMScheduler.from_config(stock.scheduler.config)
    stock.scheduler = FlowMatchEulerDiscreteScheduler(shift=8) if euler else ddim
    assert distance(ours(generator, sampler), theirs(stock, sampler)) < SAME


@pytest.mark.parametrize("preset", MODELS)
def test_one_clip_of_a_batch_goes_on_from_its_preview_to_the_same_end_and_repeats_no_pass(generator_of, preset):
    generator, passes = generator_of(preset), []
    model, sampler = generator.model, replace(generator.sampler, guided_share=0.75)
    conditions, negative = [model.encode(PROMPT, image) for image in IMAGES], model.encode_text("")
    cleans, predictions = zip(*model.sampling(stacked(conditions), negative, [7, 8], sampler), strict=True)
    for expert in model.experts:
        expert.register_forward_pre_hook(lambda *_: passes.append(1))
    resumed = model.sample(conditions[1], negative, [8], sampler, [batch[1:] for batch in predictions[:2]])
    assert distance(model.decode(resumed)[0].astype(float), model.decode(cleans[-1])[1]) < SAME
    assert len(passes) == 2 + 1


@pytest.mark.parametrize("preset", ["cogvideox-5b", "wan2.2-a14b"])
def test_a_perfect_prediction_previews_the_clean_clip(generator_of, preset):
    model = generator_of(preset).model
    clean, noise = torch.randn(2, 3, 4, 4, 2, 2, device=model.device)
    timesteps = model.timesteps_at(torch.tensor([0.1, 0.6, 1.0])).to(model.device)
    noisy, target = model.add_noise(clean, noise, timesteps), model.target(clean, noise, timesteps)
    torch.testing.assert_close(model.denoised(noisy, target, timesteps), clean, atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", MODELS)
def test_training_feeds_the_transformer_what_the_stock_pipeline_does(generator_of, stock_of, preset):
    generator, stock, fed = generator_of(preset, guidance=1, dynamic_guidance=False), stock_of(preset), []
    model, wan = generator.model, preset.startswith("wan")
    condition = model.encode(PROMPT, IMAGES[1])
    for expert in (stock.components.get("transformer_2") or stock.transformer, model.experts[-1]):
        expert.register_forward_pre_hook(lambda _, __, inputs: fed.append(inputs), with_kwargs=True)
    theirs(stock, generator.sampler)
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
    if preset == "wan2.2-5b":
        clean[:, :, 0] = 5

    outputs = []
    model.experts[-1].register_forward_hook(lambda _, __, output: outputs.append(output[0].float()))
    error = model.errors(clean, condition, noise, torch.tensor([position], dtype=torch.float64))
    for name in set(expected) - {"attention_kwargs", "return_dict"}:
        torch.testing.assert_close(fed[-1][name], expected[name], atol=ROUNDING, rtol=ROUNDING, check_dtype=False)
    target = noise - clean if wan else signal**0.5 * noise - (1 - signal) ** 0.5 * clean
    missed = (outputs[0] - target)[:, :, 1:] if preset == "wan2.2-5b" else outputs[0] - target
    assert error.item() == pytest.approx(missed.square().mean().item(), rel=1e-4)

    model.errors(clean, model.encode(PROMPT, IMAGES[0]), noise, torch.tensor([position]))
    assert (outputs[1] - outputs[0]).abs().max() > 1e-2, "another image must change the prediction"


@pytest.mark.parametrize(
    ("preset", "styled"), [*((preset, False) for preset in MODELS), ("wan2.2-a14b", True), ("cogvideox-5b", True)]
)
def test_an_exported_adapter_gives_our_clip_in_the_stock_pipeline(
    folder_of, generator_of, stock_of, style_lora, tmp_path, preset, styled
):
    style = style_lora(stock_of(preset).transformer) if styled else None
    two = preset == "wan2.2-a14b"
    generator = generator_of(
        preset, loras=[{"file": style, "strength": 0.6, "expert": "low" if two else "both"}] * styled
    )

    def with_loras(stock, files):
        # In our order, since a sum in bf16 depends on it.
        names = {"style": 0.6} if style else {}
        if style:
            stock.load_lora_weights(style, adapter_name="style", **{"load_into_transformer_2": True} if two else {})
        for number, file in enumerate(files):
            stock.load_lora_weights(
                file, adapter_name=f"ours{number}", **{"load_into_transformer_2": True} if number else {}
            )
            names[f"ours{number}"] = 1
        if style:
            stock.set_adapters(list(names), list(names.values()))
        return stock

    def stock_with(files=()):
        return theirs(with_loras(stock_of(preset), files), generator.sampler)

    def exported(form, name):
        trained = saved(generator, adapter, tmp_path / f"{name}-{form}-adapter")
        return [
            tmp_path / f"{name}-{form}" / file for file in export(generator, trained, form, tmp_path / f"{name}-{form}")
        ]

    adapter, base = Adapter(generator.model, TUNING, seed=0), stock_with()
    assert distance(ours(generator), base) < SAME
    assert distance(stock_with(exported("diffusers", "untrained")), base) < 1e-3
    if styled:
        assert distance(base, theirs(stock_of(preset), generator.sampler)) > 2 * SAME

    for vector in adapter.vectors:
        vector.data += 0.3 * torch.randn_like(vector)
    adapter.apply()
    tuned = ours(generator)
    assert distance(tuned, base) > 2 * SAME
    with adapter.off():
        assert distance(ours(generator), base) < SAME
    for form in ("diffusers", "comfyui"):
        files = exported(form, "tuned")
        assert distance(stock_with(files), tuned) < SAME
    if preset.startswith("wan"):
        assert "diffusion_model.blocks.1.cross_attn.o.lora_B.weight" in load_file(files[-1])
    set_loras(generator.model, generator.sampler.loras + generator.adapter(tmp_path / "tuned-diffusers-adapter"))
    assert distance(ours(generator), tuned) < 0.01
    exported("merged", "tuned")
    merged = theirs(stock_of(preset, tmp_path / "tuned-merged"), generator.sampler)
    fused = with_loras(DiffusionPipeline.from_pretrained(folder_of(preset)), exported("diffusers", "fused"))
    fused.fuse_lora(components=["transformer", "transformer_2"][: 1 + two])
    fused.unload_lora_weights()
    fused.save_pretrained(tmp_path / "fused")
    assert distance(merged, theirs(stock_of(preset, tmp_path / "fused"), generator.sampler)) < SAME
    # In bf16, merged weights are rounded where an unmerged LoRA's sums are, which moves a clip as any rounding does.
    exact = theirs(DiffusionPipeline.from_pretrained(tmp_path / "tuned-merged"), generator.sampler)
    in_fp32 = generator_of(preset, loras=generator.settings.loras)
    in_fp32.device = "cpu"
    set_loras(in_fp32.model, generator.sampler.loras + generator.adapter(tmp_path / "tuned-diffusers-adapter"))
    assert distance(exact, ours(in_fp32)) < SAME_IN_FP32


@pytest.mark.parametrize("preset", MODELS)
def test_every_expert_learns_from_a_loss_that_starts_at_ln_2(generator_of, tmp_path, preset):
    generator = generator_of(preset)
    pairs, adapter = pairs_of(generator, tmp_path), Adapter(generator.model, TUNING, seed=0)
    before = [vector.detach().clone() for vector in adapter.vectors]
    trainer = Trainer(adapter, GAPO(), TUNING, 0, Distributed())
    losses = [trainer.step(pairs, step)["loss"] for step in range(1, 7)]
    assert losses[0] == pytest.approx(math.log(2), abs=ROUNDING)
    assert not any(torch.equal(*both) for both in zip(before, adapter.vectors, strict=True))
    assert math.isfinite(trainer.held_out_error([pairs[0].clips[0]]))


@pytest.mark.parametrize("preset", ["cogvideox-5b", "wan2.2-a14b"])
@pytest.mark.parametrize(
    "way", ["one clip at a time", "offload", "fp8", pytest.param("compile", marks=pytest.mark.slow)]
)
def test_saving_memory_or_time_leaves_the_gradient_as_it_is(generator_of, tmp_path, preset, way):
    pairs = pairs_of(generator_of(preset), tmp_path)

    def gradient(generator):
        adapter = Adapter(generator.model, TUNING, seed=0)
        for vector in adapter.vectors:
            vector.data.copy_(0.1 * torch.randn(len(vector), generator=torch.Generator().manual_seed(0)))
        adapter.apply()
        Trainer(adapter, GAPO(), replace(TUNING, beta=5), 0, Distributed()).step(pairs, 1)
        return next(vector.grad for vector in adapter.vectors if vector.grad is not None)

    frugal = as_large(generator_of(preset, offload=way == "offload", fp8=way == "fp8"))
    frugal.compute = frugal.compute.model_copy(update={"compile": way == "compile"})
    plain = gradient(generator_of(preset))
    assert (gradient(frugal) - plain).norm() / plain.norm() < (0.3 if way == "fp8" else 5 * ROUNDING)
    assert (frugal.model.batch, generator_of(preset).model.batch) == (1, 8)
    types = {weight.dtype for weight in frugal.model.experts[0].parameters()}
    assert (torch.float8_e4m3fn in types) == (way == "fp8")
    assert way != "compile" or torch._dynamo.utils.counters["stats"]["unique_graphs"]


def with_small_tiles(vae):
    """Set tiles that a 64×32 frame does not fit in, and return a list that gains an entry for each tiled decoding."""
    if type(vae).__name__ == "AutoencoderKLWan":
        vae.enable_tiling(32, 32, 16, 16)
    else:
        vae.enable_tiling(32, 32, 0.5, 0.5)
    calls, tiled_decode = [], vae.tiled_decode
    vae.tiled_decode = lambda *inputs, **options: calls.append(1) or tiled_decode(*inputs, **options)
    return calls


@pytest.mark.parametrize("preset", ["cogvideox-5b", "wan2.2-a14b"])
def test_a_large_model_decodes_in_tiles_as_the_stock_pipeline_does_and_encodes_whole(generator_of, stock_of, preset):
    small, large, stock = generator_of(preset), as_large(generator_of(preset)), stock_of(preset)
    untiled_calls, tiled_calls = with_small_tiles(small.model.vae), with_small_tiles(large.model.vae)
    tiled, untiled = ours(large), ours(small)
    assert (len(tiled_calls), len(untiled_calls)) == (1, 0)
    assert distance(tiled, untiled) > 2 * SAME, "the tiles must show, or the next check proves nothing"
    with_small_tiles(stock.vae)
    # Tiles only once the image is encoded.
    stock.vae.use_tiling = False
    stock.transformer.register_forward_hook(lambda *_: setattr(stock.vae, "use_tiling", True))
    assert distance(tiled, theirs(stock, large.sampler)) < SAME
    torch.testing.assert_close(large.model.encode(PROMPT, IMAGES[0]), small.model.encode(PROMPT, IMAGES[0]))


@pytest.mark.parametrize("preset", ["cogvideox-5b", "wan2.2-a14b"])
def test_a_large_model_samples_one_clip_at_a_time_and_gives_the_clips_of_a_batch(generator_of, tmp_path, preset):
    write_png(tmp_path / "start.png", IMAGES[0])
    requests = [Request(Condition(PROMPT, tmp_path / "start.png"), seed) for seed in range(3)]

    def sampled(generator, folder):
        sizes = set()
        generator.model.experts[0].register_forward_hook(lambda _, __, output: sizes.add(len(output[0])))
        samples = SampleStore(folder, generator).fetch(requests, "")
        assert [read_frames(folder / sample.clip).shape for sample in samples] == [(9, 32, 64, 3)] * 3
        return sizes, torch.stack([load_file(folder / sample.latents)["latents"] for sample in samples]).float()

    batch_sizes, batched = sampled(generator_of(preset), tmp_path / "small")
    single_sizes, single = sampled(as_large(generator_of(preset)), tmp_path / "large")
    assert (batch_sizes, single_sizes) == ({3}, {1})
    assert (single - batched).norm() / batched.norm() < ROUNDING


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_only_one_expert_is_on_the_gpu_at_a_time(generator_of):
    generator = generator_of("wan2.2-a14b")
    ours(generator)
    assert [expert.proj_out.weight.device.type for expert in generator.model.experts] == ["cpu", "cuda"]


@pytest.mark.parametrize(("least_noise", "idle"), [(None, False), (0.9, True)])
def test_both_experts_are_trained_or_the_run_says_why_not(folder_of, brightness, tmp_path, capsys, least_noise, idle):
    write_png(tmp_path / "start.png", IMAGES[0])
    generator = Generator(folder_of("wan2.2-a14b"), steps=2, **SHAPE)
    finetune = {"steps": 24, "pairs_per_step": 1, "rank": 2, "least_noise": least_noise}
    settings = {"finetune": finetune, "mine": {"min_gap": 0, "motion_floor": 0}, "generate": {"candidates": 2}}
    train(generator, brightness, [Condition(PROMPT, tmp_path / "start.png")], tmp_path / "out", settings=settings)
    files = [load_file(tmp_path / "out" / name) for name in ADAPTER_FILES]
    learned = [any(tensor.any() for key, tensor in file.items() if "lora_B" in key) for file in files]
    said = "The low-noise expert is not trained: finetune.least_noise is 0.9" in capsys.readouterr().err
    assert (learned, said) == ([True, not idle], idle)
