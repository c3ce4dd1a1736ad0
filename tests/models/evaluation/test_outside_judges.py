"""VBench-I2V and VideoScore. Neither runs here with its real weights."""

import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    Idefics2Config,
    Idefics2ForConditionalGeneration,
    Idefics2ImageProcessor,
    Idefics2Processor,
    PreTrainedTokenizerFast,
)

from anialign.config.settings import EvaluateSettings, RewardSettings
from anialign.io.video import read_frames
from anialign.models.evaluation.measuring import Case, measure
from anialign.models.evaluation.metrics.vbench import per_clip, with_scores
from anialign.models.evaluation.metrics.videoscore import VideoScore
from anialign.models.evaluation.results import results
from anialign.models.rewards.base import Take
from anialign.models.rewards.composite import CompositeReward

# Takes VBench's arguments, demands its layout, and answers in its format.
STAND_IN = """
import argparse, json, pathlib, re
parser = argparse.ArgumentParser()
for name in ("--mode", "--videos_path", "--custom_image_folder", "--output_path"):
    parser.add_argument(name, required=True)
parser.add_argument("--dimension", nargs="+")
given = parser.parse_args()
videos = sorted(pathlib.Path(given.videos_path).glob("*.mp4"))
for video in videos:
    assert (pathlib.Path(given.custom_image_folder) / (re.sub(r"-\\d+$", "", video.stem) + ".png")).is_file()
    assert "camera_motion" not in given.dimension or "camera pans left" in video.name
value = lambda name: 50 if name == "imaging_quality" else 1
report = {name: [1, [{"video_path": str(v), "video_results": value(name)} for v in videos]] for name in given.dimension}
pathlib.Path(given.output_path, "results_now_eval_results.json").write_text(json.dumps(report))
"""


@pytest.fixture
def evaluated(drawn):
    def evaluate(**settings):
        clip, prompt, image = drawn()
        cases = [
            Case(text, image, {name: [Take(clip, text, image)] for name in ("old", "new")})
            for text in (prompt, "The Camera pans left over <image> {braces}")
        ]
        measured = measure(
            cases, CompositeReward.untrained(RewardSettings(backbones="small")), EvaluateSettings(**settings)
        )
        return measured, results(measured, "old", ["new"])

    return evaluate


def test_vbench_totals_match_a_worked_example():
    def entry(*values, between=()):
        return [
            0,
            *between,
            [{"video_path": f"/v/{name}-0.mp4", "video_results": v} for name, v in zip("ab", values, strict=False)],
        ]

    file = {
        "i2v_subject": entry(1.0, 0.1462),  # 0.5
        "i2v_background": entry(1.0, 1.0),  # 1
        "camera_motion": entry(0.0, between=[{"pan_left": 0.0}]),  # 0
        "subject_consistency": entry(0.5731, 0.5731),  # 0.5
        "background_consistency": entry(1.0, 0.2615),  # 0.5
        "motion_smoothness": entry(0.9975, 0.9975),  # 1
        "dynamic_degree": entry(True, False),  # 0.5
        "aesthetic_quality": entry(0.5, 0.7),  # 0.6
        "imaging_quality": entry(60.0, 80.0),  # 0.7
        "temporal_flickering": entry(0.0, 0.0),
    }
    scores = with_scores(per_clip(file, ["a", "b"]))
    i2v, quality = 1.5 / 2.1, 3.55 / 5.5
    assert [scores[name].mean() for name in ("i2v", "quality", "total")] == pytest.approx(
        [i2v, quality, (i2v + quality) / 2]
    )


def test_vbench_gets_its_layout_and_its_results_are_read(evaluated, tmp_path):
    (tmp_path / "evaluate_i2v.py").write_text(STAND_IN)
    _, report = evaluated(vbench=[sys.executable, str(tmp_path / "evaluate_i2v.py")])
    means = {name: entry["means"]["new"] for name, entry in report["measures"].items()}
    assert (means["vbench_i2v"], means["vbench_camera_motion"], means["vbench_imaging_quality"]) == (1, 1, 0.5)
    assert report["not_run"]["VideoScore"] == "evaluate.videoscore.model is not set"


@pytest.mark.parametrize("changed", ["evaluate_i2v.py", "vbench/quality.py"])
def test_a_changed_vbench_scores_again(evaluated, tmp_path, changed):
    (tmp_path / "vbench").mkdir()
    (tmp_path / "vbench/__init__.py").touch()
    (tmp_path / "vbench/quality.py").write_text("SCORE = 50")
    script = tmp_path / "evaluate_i2v.py"
    script.write_text("from vbench.quality import SCORE" + STAND_IN.replace("50 if", "SCORE + 0 if"))
    command, scores = [sys.executable, "-B", str(script)], []
    for _ in range(2):
        scores.append(evaluated(vbench=command)[1]["measures"]["vbench_imaging_quality"]["means"]["new"])
        (tmp_path / changed).write_text((tmp_path / changed).read_text().replace("= 50", "= 70").replace("+ 0", "+ 20"))
    assert scores == [0.5, 0.7]


def test_a_failing_vbench_is_shown_with_its_error(evaluated):
    _, report = evaluated(vbench=[sys.executable, "-c", "import dreamsim"])
    assert "No module named 'dreamsim'" in report["not_run"]["VBench-I2V"]
    assert "vbench_total" not in report["measures"]


def test_videoscore_is_the_head_on_idefics2s_last_token(evaluated, drawn, tmp_path):
    torch.manual_seed(0)
    words = ["<unk>", "<s>", "Judge", "girl", "<fake_token_around_image>", "<image>", "<end_of_utterance>"]
    backend = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", pad_token="<unk>")
    images = Idefics2ImageProcessor(do_image_splitting=False, size={"shortest_edge": 32, "longest_edge": 32})
    processor = Idefics2Processor(images, tokenizer, image_seq_len=2)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = Idefics2Config(
        image_token_id=5,
        vision_config={**small, "image_size": 32, "patch_size": 8},
        text_config={**small, "model_type": "mistral", "vocab_size": 8, "num_key_value_heads": 1},
        perceiver_config={
            "hidden_size": 16,
            "resampler_n_latents": 2,
            "resampler_depth": 1,
            "resampler_n_heads": 2,
            "resampler_head_dim": 8,
            "num_key_value_heads": 1,
        },
    )
    whole, head, folder = Idefics2ForConditionalGeneration(config).eval(), torch.nn.Linear(16, 5), tmp_path / "model"
    processor.save_pretrained(folder)
    config.save_pretrained(folder)
    weights = whole.model.state_dict(prefix="model.") | head.state_dict(prefix="score.")
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    assert "holds no instruction" in evaluated(videoscore={"model": str(folder)})[1]["not_run"]["VideoScore"]

    (folder / "README.md").write_text('Usage:\nREGRESSION_QUERY_PROMPT = """Judge {text_prompt}:"""\n')
    measured, _ = evaluated(videoscore={"model": str(folder), "frames": 4})
    clip, prompt, _ = drawn()
    inputs = processor(
        text=f"Judge {prompt}:" + "<image> " * 4,
        images=[Image.fromarray(frame) for frame in read_frames(clip)[:8:2]],
        return_tensors="pt",
    )
    expected = head(whole(**inputs, output_hidden_states=True).hidden_states[-1][0, -1]).tolist()
    scores = np.array(
        [values[:, 0] for name, values in measured.values["new"].items() if name.startswith("videoscore")]
    )
    assert scores[:, 0] == pytest.approx(expected, abs=1e-5)
    assert np.isfinite(scores).all()

    _, network = VideoScore(EvaluateSettings(videoscore={"model": str(folder)}).videoscore, "meta")._loaded
    assert {weight.device.type for weight in network.parameters()} == {"meta"}, "it goes to the device that it is given"
