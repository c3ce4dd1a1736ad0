import shutil
import unicodedata
from fractions import Fraction

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from made_clips import encode, numbered
from transformers import BertTokenizer, BlipConfig, BlipForConditionalGeneration, BlipImageProcessor, BlipProcessor

from anialign.api.footage import ACTIONS, Choices, make_prompts
from anialign.config.settings import Settings
from anialign.data.checks import checked_file
from anialign.errors import UserError
from anialign.io.images import read_image
from anialign.io.video import Video, write_video


@pytest.mark.slow
def test_a_film_joined_from_real_clips_is_cut_back_into_its_shots(real_data, tmp_path):
    clips = sorted((real_data / "anisora/clips").glob("*.mp4"))
    shots = [
        [cv2.resize(frame, (480, 270), interpolation=cv2.INTER_AREA) for frame in Video(clip).frames()]
        for clip in clips
    ]
    extras = {"black": [np.zeros_like(shots[0][0])] * 24, "still": [shots[3][9][::-1]] * 24, "near-duplicate": shots[2]}
    (tmp_path / "in").mkdir()
    write_video(
        tmp_path / "in/film.mp4", (frame for shot in [*shots, *extras.values()] for frame in shot), 24, 23, "ultrafast"
    )
    (tmp_path / "actions.txt").write_text("talking\nfighting with a sword\ndriving a car\n")
    assert make_prompts(tmp_path / "in", tmp_path / "out", Choices(tmp_path / "actions.txt")) == []

    prompts, dropped = (pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("prompts", "dropped"))
    assert prompts["first_frame"].tolist() == np.cumsum([0, *map(len, shots[:-1])]).tolist()
    assert dropped["why"].tolist() == list(extras)
    actions = dict(zip((clip.stem for clip in clips), prompts["action"], strict=True))
    assert (actions["fencing"], actions["showcase_225"]) == ("fighting with a sword", "driving a car")
    assert set(prompts["action_from"]) == {"model-labelled"}
    assert checked_file("prompts", tmp_path / "out/prompts.csv", Settings()).problems == []


def test_start_frames_get_the_users_captions_or_a_models_and_are_balanced(drawn, tmp_path):
    torch.manual_seed(0)
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {**small, "encoder_hidden_size": 16, "vocab_size": 50, "bos_token_id": 2, "sep_token_id": 3}
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"word{number}" for number in range(45))]
    BlipForConditionalGeneration(
        BlipConfig(text_config=text, vision_config={**small, "image_size": 32})
    ).save_pretrained(tmp_path / "blip")
    tokenizer = BertTokenizer({word: number for number, word in enumerate(words)})
    BlipProcessor(BlipImageProcessor(size={"height": 32, "width": 32}), tokenizer).save_pretrained(tmp_path / "blip")
    (tmp_path / "in").mkdir()
    for number in range(3):
        shutil.copy(drawn(number)[2], tmp_path / "in")
    (tmp_path / "in/broken.png").write_text("no picture")
    (tmp_path / "in/scene-0.txt").write_text("彼女は手を振る")
    (tmp_path / "captions.csv").write_text("image,prompt\nframes\\scene-1.png,he jumps\n")
    (tmp_path / "one.txt").write_text("waving")

    choices = Choices(tmp_path / "one.txt", 3, tmp_path / "captions.csv", str(tmp_path / "blip"))
    assert "broken.png: not an image" in make_prompts(tmp_path / "in", tmp_path / "out", choices)[0]
    prompts = pd.read_csv(tmp_path / "out/prompts.csv")
    assert prompts["prompt"][:2].tolist() == ["彼女は手を振る", "he jumps"]
    assert (prompts["prompt"][2][:4], prompts["prompt_from"][2]) == ("word", "model-labelled caption")

    make_prompts(tmp_path / "in", tmp_path / "fewer", Choices(tmp_path / "one.txt", 2))
    assert pd.read_csv(tmp_path / "fewer/dropped.csv")["why"].tolist() == ["waving has enough shots"]
    assert len(set(ACTIONS.read_text().splitlines())) > 100


def test_one_dvd_film_gives_each_shots_own_start_in_its_display_shape_without_bars(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    frames = numbered(57, 128, 96)
    for shot in range(3):
        scenery = np.random.default_rng(shot).integers(60, 255, (4, 4, 3), np.uint8).repeat(16, 0).repeat(32, 1)
        frames[19 * shot : 19 * shot + 19, 16:80] = [np.roll(scenery, step, axis=1) for step in range(19)]
    frames[:, :16] = frames[:, 80:] = 0
    film = encode(tmp_path / "film.vob", frames, "mpeg2video", {"g": "12", "bf": "2"}, prepare=widen)
    (tmp_path / "one.txt").write_text("waving")
    assert make_prompts(film, tmp_path / "out", Choices(tmp_path / "one.txt")) == []

    prompts = pd.read_csv(tmp_path / "out/prompts.csv")
    assert prompts["first_frame"].tolist() == [0, 19, 38]
    for row in prompts.itertuples():
        start = read_image(tmp_path / "out" / row.image)
        assert start.shape == (64, 171, 3)
        assert cv2.absdiff(cv2.resize(start, (128, 64)), frames[row.first_frame, 16:80]).mean() < 8


def test_one_picture_gets_its_caption_whatever_system_spelled_its_name(drawn, tmp_path):
    picture = shutil.copy(drawn()[2], tmp_path / unicodedata.normalize("NFD", "がっこう.png"))
    (tmp_path / "captions.csv").write_text("image,prompt\nelsewhere/がっこう.png,she waves\n")
    (tmp_path / "one.txt").write_text("waving")
    make_prompts(picture, tmp_path / "out", Choices(tmp_path / "one.txt", captions=tmp_path / "captions.csv"))
    assert pd.read_csv(tmp_path / "out/prompts.csv")["prompt"].tolist() == ["she waves"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in/a.txt", "彼女は手を振る".encode("shift_jis"), "a.txt: not UTF-8"),
        ("in/a.txt", b"long " * 5000, "a.png: its caption is longer"),
        ("actions.txt", b"\n", "actions.txt: it names no action"),
        ("in/a.png", b"no picture", "a.png: not an image"),
    ],
    ids=["encoding", "length", "actions", "picture"],
)
def test_bad_input_is_found_before_a_network_is_loaded(drawn, tmp_path, monkeypatch, name, content, cause):
    (tmp_path / "in").mkdir()
    shutil.copy(drawn()[2], tmp_path / "in/a.png")
    (tmp_path / "actions.txt").write_text("waving")
    (tmp_path / name).write_bytes(content)
    monkeypatch.delattr("anialign.api.footage.ActionLabeller")
    with pytest.raises(UserError, match=cause):
        make_prompts(tmp_path / "in", tmp_path / "out", Choices(tmp_path / "actions.txt"))
    assert not (tmp_path / "out").exists()
