"""In-betweening and text-to-video on each Wan that takes them, against its stock diffusers pipeline."""

from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import WanPipeline
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_pipelines import IMAGES, PROMPT, ROUNDING, SAME, SHAPE, distance, stock_frames

from anialign import Condition, Generator, UserError, WanFamily, evaluate, train
from anialign.io.files import read_json
from anialign.io.images import write_png
from anialign.models.generators.model import stacked

IN_BETWEENERS = ("wan2.1-flf2v", "wan2.2-a14b")
FROM_TEXT = ("wan2.2-5b", "wan2.1-t2v-1.3b", "wan2.2-t2v-a14b")
FIRST, LAST = IMAGES
SPRITE_WAN = Path(__file__).parents[3] / "benchmarks/sprite-wan"


def frames_for(preset):
    return (FIRST, LAST) if preset in IN_BETWEENERS else (None, None)


def ours(generator, first, last):
    """The second clip of a batch, whose first has another prompt and the pictures the other way round."""
    model = generator.model
    conditions = [model.encode("a dog", last, first), model.encode(PROMPT, first, last)]
    negative = model.encode_text(generator.sampler.negative_prompt)
    return model.decode(model.sample(stacked(conditions), negative, [7, 8], generator.sampler))[1].astype(float)


def theirs(pipeline, sampler, first, last):
    if first is None:
        names = "tokenizer", "text_encoder", "vae", "scheduler", "transformer", "transformer_2"
        options = {name: pipeline.config[name] for name in ("boundary_ratio", "expand_timesteps")}
        pipeline = WanPipeline(**{name: pipeline.components[name] for name in names}, **options)
    pictures = {} if first is None else {"image": Image.fromarray(first), "last_image": Image.fromarray(last)}
    return stock_frames(pipeline, sampler, PROMPT, 8, **pictures)


@pytest.mark.parametrize("preset", [*IN_BETWEENERS, *FROM_TEXT])
def test_sampling_matches_the_stock_pipeline(generator_of, stock_of, preset):
    generator, given = generator_of(preset, negative_prompt="blurry"), frames_for(preset)
    assert distance(ours(generator, *given), theirs(stock_of(preset), generator.sampler, *given)) < SAME


def test_a_trained_wan_matches_too_and_shows_its_last_image(generator_of, stock_of):
    """A random VAE hardly sees a clip's last frame, so a wrong one would pass the test before."""
    generator = generator_of("wan2.1-14b", model=str(SPRITE_WAN), guidance=2)
    clip = ours(generator, FIRST, LAST)
    assert distance(clip, theirs(stock_of("wan", SPRITE_WAN), generator.sampler, FIRST, LAST)) < SAME
    assert distance(clip, ours(generator, FIRST, 255 - LAST)) > 2 * SAME


@pytest.mark.parametrize("preset", [*IN_BETWEENERS, "wan2.2-5b"])
def test_training_predicts_what_the_stock_pipeline_does_and_learns_from_every_frame(generator_of, stock_of, preset):
    generator, stock, calls = generator_of(preset, guidance=1), stock_of(preset), []
    expert = stock.components.get("transformer_2") or stock.transformer
    expert.register_forward_hook(lambda _, __, inputs, output: calls.append((inputs, output[0])), with_kwargs=True)
    theirs(stock, generator.sampler, *frames_for(preset))
    inputs, prediction = calls[-1]
    noisy, share = inputs["hidden_states"][:, :4].float(), inputs["timestep"].max().item() / 1000
    noise = torch.randn_like(noisy)
    clean, position = (
        (noisy - share * noise) / (1 - share),
        torch.tensor([share / (3 - 2 * share)], dtype=torch.float64),
    )
    missed = generator.model.residuals(clean, generator.model.encode(PROMPT, *frames_for(preset)), noise, position)
    torch.testing.assert_close(missed, (prediction - (noise - clean)).flatten(1), atol=10 * ROUNDING, rtol=ROUNDING)


@pytest.fixture
def pictures(tmp_path):
    for name, image in (("first", FIRST), ("last", LAST)):
        write_png(tmp_path / f"{name}.png", image)
    return tmp_path / "first.png", tmp_path / "last.png"


@pytest.mark.parametrize("preset", ["wan2.2-a14b", "wan2.2-5b"])
def test_one_adapter_is_trained_and_evaluated_on_a_mix_of_frames(folder_of, brightness, pictures, tmp_path, preset):
    other = Condition(PROMPT, *pictures) if preset in IN_BETWEENERS else Condition(PROMPT)
    conditions, generator = [Condition(PROMPT, pictures[0]), other], Generator(folder_of(preset), steps=2, **SHAPE)
    settings = {
        "generate": {"candidates": 2},
        "mine": {"min_gap": 0, "motion_floor": 0},
        "finetune": {"steps": 2, "rank": 2, "learning_rate": 0.1, "validations": 0, "max_drift": 1e6},
    }
    tuned = train(generator, brightness, conditions, tmp_path / "adapter", validation=conditions, settings=settings)
    assert read_json(tmp_path / "adapter/adapter.json")["pairs"] == 2
    assert not np.array_equal(generator.sample(other)[0].frames, tuned.sample(other)[0].frames)
    report = evaluate(tuned, brightness, conditions, html=tmp_path / "report.html")
    assert report["variants"]["gapo"]["prompts"] == 2
    assert ("subject_with_last_image" in report["measures"]) == (preset in IN_BETWEENERS)


@pytest.mark.parametrize(
    ("preset", "given", "cause"),
    [
        ("wan2.1-14b", 2, "takes no last frame, and .*last.png is one.*: wan2.1-flf2v, wan2.2-a14b, anisora-v3.2"),
        # The stock pipeline takes this one, and ignores it.
        ("wan2.2-5b", 2, "takes no last frame"),
        ("wan2.1-flf2v", 1, "needs a last frame"),
        ("wan2.2-a14b", 0, "needs a first frame.*wan2.1-t2v-14b.*wan2.2-5b"),
        ("wan2.2-t2v-a14b", 1, "takes no first frame"),
    ],
)
def test_a_model_is_refused_by_name_as_a_preset_and_as_a_folder(folder_of, pictures, monkeypatch, preset, given, cause):
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: pytest.fail("it began to download"))
    for model in (preset, folder_of(preset)):
        with pytest.raises(UserError, match=f"{preset} {cause}"):
            Generator(model).sample(Condition(PROMPT, *pictures[:given]))


def test_a_validation_prompt_is_refused_before_any_training_prompt_is_sampled(brightness, pictures, tmp_path):
    generator, training = Generator(store=tmp_path / "store", steps=6), [Condition(PROMPT, pictures[0])] * 64
    with pytest.raises(UserError, match="takes no last frame"):
        train(generator, brightness, training, tmp_path / "adapter", validation=[Condition(PROMPT, *pictures)])
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("file", "width", "preset"),
    [
        ("wan2.1_t2v_1.3B_fp16", 1536, "wan2.1-t2v-1.3b"),
        ("wan2.1_t2v_14B_fp16", 5120, "wan2.1-t2v-14b"),
        ("wan2.2_t2v_high_noise_14B_fp16", 5120, "wan2.2-t2v-a14b"),
    ],
)
def test_a_text_to_video_file_says_which_model_it_is(tmp_path, file, width, preset):
    path = tmp_path / f"{file}.safetensors"
    save_file({"patch_embedding.weight": torch.zeros(width, 16, 1, 2, 2)}, path)
    assert WanFamily().preset_of_file(path) == preset


def test_the_vendors_flf2v_file_keeps_the_table_that_tells_its_two_pictures_apart(folder_of, generator_of, tmp_path):
    folder, file = folder_of("wan2.1-flf2v"), tmp_path / "wan.safetensors"
    tensors = load_file(folder / "transformer/diffusion_pytorch_model.safetensors")
    table = tensors["img_emb.emb_pos"] = tensors.pop("condition_embedder.image_embedder.pos_embed")
    save_file(tensors, file)
    assert WanFamily().preset_of_file(file) == "wan2.1-flf2v"
    [expert] = generator_of("wan2.1-flf2v", model=str(file), pipeline=str(folder)).model.experts
    torch.testing.assert_close(
        expert.condition_embedder.image_embedder.pos_embed.cpu(), table, check_dtype=False, atol=ROUNDING, rtol=ROUNDING
    )
