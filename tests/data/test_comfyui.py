import random

import numpy as np
import pytest
from comfyui_files import NEGATIVE, node, wan_graph, write_take

from anialign.data.comfyui import Workflow, read_workflow, stored_prompt
from anialign.data.listing import list_clips

FRAMES = np.random.default_rng(0).integers(0, 255, (2, 16, 16, 3), np.uint8)
PROMPT = '少女が "waves"; a=b\nagain'
WRAPPER = {
    "text": node("WanVideoTextEncode", negative_prompt=NEGATIVE, positive_prompt="runs"),
    "load": node("LoadImage", image="key.png"),
    "embeds": node("WanVideoImageToVideoEncode", start_image=("load", 0), num_frames=81),
    "sample": node("WanVideoSampler", text_embeds=("text", 0), image_embeds=("embeds", 0)),
    "decode": node("WanVideoDecode", samples=("sample", 0)),
    "save": node("VHS_VideoCombine", images=("decode", 0), filename_prefix="Wan"),
}
CORE = wan_graph("runs")
PLAIN = {"positive": ("yes", 0), "negative": ("no", 0)}
SECOND_CLIP = {
    "other": node("CLIPTextEncode", text="jumps"),
    "sample 2": node("KSampler", positive=("other", 0), latent_image=("wan", 2)),
    "decode 2": node("VAEDecode", samples=("sample 2", 0)),
    "save 2": node("SaveWEBM", images=("decode 2", 0), filename_prefix="tests\\second"),
}


@pytest.fixture
def read(tmp_path):
    return lambda graph, name="take.mp4": read_workflow(write_take(tmp_path / name, FRAMES, graph))


@pytest.mark.parametrize(
    ("saver", "name"),
    [
        ("SaveVideo", "a.mp4"),
        ("SaveWEBM", "a.webm"),
        ("SaveAnimatedWEBP", "a.webp"),
        ("Video Combine", "a.mp4"),
        ("Video Combine, in a comment", "a.mp4"),
        ("Video Combine, oldest", "a.webm"),
    ],
)
def test_the_prompt_is_read_from_each_savers_file(tmp_path, saver, name):
    assert stored_prompt(write_take(tmp_path / name, FRAMES, wan_graph(PROMPT), saver)) == PROMPT


@pytest.mark.parametrize(
    "graph",
    [
        WRAPPER,
        WRAPPER | CORE | {"low": WRAPPER["sample"], "text": node("WanVideoTextEmbedBridge", **PLAIN)},
        WRAPPER
        | {
            "cached": node("WanVideoTextEncodeCached", negative_prompt=NEGATIVE, positive_prompt="runs"),
            "text": node("WanVideoApplyNAG", nag_text_embeds=("cached", 1), original_text_embeds=("cached", 0)),
        },
        CORE
        | {
            "guider": node("CFGGuider", negative=("wan", 1), positive=("wan", 0)),
            "low": node("SamplerCustomAdvanced", guider=("guider", 0), latent_image=("wan", 2)),
        },
        wan_graph(("join", 0))
        | {
            "join": node("StringConcatenate", string_a=("part", 0), string_b="s", delimiter="n"),
            "part": node("PrimitiveStringMultiline", value="ru"),
        },
        # The start image is drawn in the same graph, from another prompt.
        CORE
        | {
            "still": node("CLIPTextEncode", text="a portrait"),
            "draw": node("KSampler", positive=("still", 0)),
            "load": node("VAEDecode", samples=("draw", 0)),
            "keep": node("SaveImage", images=("load", 0), filename_prefix="still"),
        },
    ],
)
def test_the_samplers_positive_input_is_followed(read, graph):
    assert read(graph) == Workflow("runs")


def test_the_graph_tells_text_to_video_and_in_betweening(read):
    assert read(wan_graph("runs", ())) == Workflow("runs", is_text_to_video=True)
    assert read(WRAPPER | {"embeds": node("WanVideoEmptyEmbeds", num_frames=81)}).is_text_to_video
    assert read(wan_graph("runs", ("start_image", "end_image"))) == Workflow("runs", has_last_image=True)


def test_a_files_name_tells_which_of_two_clips_it_is(read):
    assert read(CORE | SECOND_CLIP, "ComfyUI_00012_.mp4").prompt == "runs"
    assert read(CORE | SECOND_CLIP, "second_00003_.webm").prompt == "jumps"


@pytest.mark.parametrize(
    ("graph", "doubt"),
    [
        (CORE | SECOND_CLIP, "different prompts"),
        (CORE | SECOND_CLIP | {"save 2": node("Note"), "high": SECOND_CLIP["sample 2"]}, "different prompts"),
        (CORE | {"low": node("KSampler", positive=("wan", 1))}, "not the first output"),
        (wan_graph(("llm", 0)) | {"llm": node("TextGenerate", prompt="describe it")}, "by a TextGenerate node"),
        (CORE | {"yes": node("ConditioningZeroOut", conditioning=("no", 0))}, "by a ConditioningZeroOut node"),
        (CORE | {"yes": node("Loop", conditioning=("wan", 0))}, "in a circle"),
        (CORE | {"decode": node("LoadVideo")}, "no sampler"),
        (wan_graph("a" * 20_001), "longer than"),
        (wan_graph("a\0"), "not valid text"),
    ],
)
def test_an_unclear_graph_is_said_and_not_guessed(tmp_path, graph, doubt):
    with pytest.warns(UserWarning, match=f"take.mp4: .*{doubt}"):
        assert stored_prompt(write_take(tmp_path / "take.mp4", FRAMES, graph)) == ""


def test_no_damage_to_a_graph_gives_the_negative_prompt_or_a_crash(read):
    chance, prompts = random.Random(0), set()
    for _ in range(60):
        graph = wan_graph("runs")
        for name in chance.sample(sorted(graph), 2):
            junk = chance.choice([None, 3, [], {}, ["gone", 0], [[], 0], {"inputs": 1}])
            part = chance.choice([graph, graph[name], graph[name]["inputs"]])
            part[name if part is graph else chance.choice(sorted(part))] = junk
        prompts.add(read(graph).prompt)
    assert prompts == {"", "runs"}


def test_clips_to_score_have_their_stored_prompts_unless_one_is_given(tmp_path, drawn):
    write_take(tmp_path / "new/a.mp4", FRAMES, CORE)
    drawn(1, "new/b.mp4")
    (tmp_path / "new/c.mp4").write_text("not a clip")
    assert [listed.prompt for listed in list_clips([tmp_path / "new"], "", None)] == ["runs", "", ""]
    assert {listed.prompt for listed in list_clips([tmp_path / "new"], "mine", None)} == {"mine"}
