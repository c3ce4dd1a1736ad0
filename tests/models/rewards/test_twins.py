"""Clips that a player shows alike are measured alike."""

import csv

import numpy as np
import pytest
from PIL import Image

from anialign import Reward
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import EvaluateSettings
from anialign.io.images import read_image, write_png
from anialign.io.video import read_frames, without_bars, write_video
from anialign.models.evaluation.metrics.built_in import BuiltIn
from anialign.models.evaluation.metrics.variety import diversity, thumbnails

SCORES = [*DIMENSIONS, "reward"]
BARS = {"letterbox": (16, 0), "pillarbox": (0, 24), "all round": (8, 16)}


@pytest.fixture(scope="module")
def reward():
    return Reward.load("small")


def barred(pixels, rows, columns):
    return np.pad(pixels, [*[(0, 0)] * (pixels.ndim - 3), (rows, rows), (columns, columns), (0, 0)])


def written(path, frames):
    write_video(path, frames, 8, crf=4)
    return path


@pytest.mark.parametrize("preset", ["small", pytest.param("standard", marks=pytest.mark.slow)])
def test_real_twins_agree_on_every_score(real_data, preset):
    folder, scorer = real_data / "twins", Reward.load(preset)
    rows = [row for row in csv.DictReader((folder / "twins.csv").read_text().splitlines()) if row["expected"] == "same"]
    assert len(rows) >= 6
    for row in rows:
        image = folder / row["image"] if row["image"] else None
        table = scorer.score([folder / row["clip"], folder / row["twin"]], "a girl waves", image)
        assert table["error"].tolist() == ["", ""]
        ours, twin = table[SCORES].to_numpy()
        assert ours == pytest.approx(twin, abs=0.05, nan_ok=True), row["clip"]


@pytest.mark.parametrize("bars", BARS.values(), ids=BARS)
def test_bars_on_the_clip_or_on_its_start_image_alone_cost_nothing(reward, drawn, tmp_path, bars):
    clip, prompt, image = drawn()
    write_png(tmp_path / "barred.png", barred(read_image(image), *bars))
    clips = clip, written(tmp_path / "barred.mp4", barred(read_frames(clip), *bars)), clip
    table = reward.score(clips, prompt, [image, image, tmp_path / "barred.png"])
    plain, *others = table[SCORES].to_numpy()
    assert np.abs(np.array(others) - plain).max() < 0.03
    assert table.loc[1, ["height", "width"]].tolist() == [64 + 2 * bars[0], 64 + 2 * bars[1]]


def test_bars_beside_a_black_rim_are_found_by_the_start_images_shape(reward, drawn, tmp_path):
    frames = read_frames(drawn()[0])
    frames = (frames * np.clip(2 - np.abs(np.linspace(-2.2, 2.2, 64)), 0, 1)[:, None]).astype(np.uint8)
    write_png(tmp_path / "start.png", frames[0])
    clips = written(tmp_path / "plain.mp4", frames), written(tmp_path / "barred.mp4", barred(frames, 0, 24))
    plain, with_bars = reward.score(clips, None, tmp_path / "start.png")["image_consistency"]
    assert with_bars == pytest.approx(plain, abs=0.01)


def test_bars_change_neither_the_flow_nor_the_built_in_measures(drawn, tmp_path):
    clip, _, image = drawn()
    with_bars, measure = (
        written(tmp_path / "b.mp4", barred(read_frames(clip), 0, 24)),
        BuiltIn(EvaluateSettings().network),
    )
    assert measure(with_bars, None)["flow"] == pytest.approx(measure(clip, None)["flow"], rel=0.05)
    assert measure(with_bars, image) == pytest.approx(measure(clip, image), abs=0.01)
    assert diversity([thumbnails(clip), thumbnails(with_bars)]) < 0.01


@pytest.mark.parametrize("scene", ["night", "spotlight", "cel", "card"])
def test_darkness_is_no_bar(drawn, tmp_path, scene):
    frames, (y, x) = read_frames(drawn()[0]), np.abs(np.mgrid[-1:1:64j, -1:1:64j])
    light = {"night": 0.07 + 0 * y, "spotlight": np.clip(1 - 1.4 * y, 0, 1), "cel": np.hypot(y, x) < 0.7}
    light["card"] = (y < 0.3) & (x < 0.45)
    clip = written(tmp_path / "dark.mp4", (frames * light[scene][..., None]).astype(np.uint8))
    assert np.array_equal(list(without_bars(clip, None)[0].frames()), read_frames(clip))


def test_bars_that_the_generator_was_given_stay(drawn, tmp_path):
    clip, _, image = drawn()
    padded = written(tmp_path / "padded.mp4", barred(read_frames(clip), 16, 0))
    write_png(tmp_path / "padded.png", barred(read_image(image), 16, 0))
    assert np.array_equal(list(without_bars(padded, tmp_path / "padded.png")[0].frames()), read_frames(padded))


def test_comfyuis_three_forms_of_a_clip_score_as_its_video_does(reward, drawn, tmp_path):
    clip, prompt, image = drawn()
    first, *rest = pictures = list(map(Image.fromarray, read_frames(clip)))
    for name in ("a.webp", "a.png"):
        first.save(tmp_path / name, save_all=True, append_images=rest, duration=125, lossless=True)
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/fps.txt").write_text("8\n")
    for number, picture in enumerate(pictures, 5):
        picture.save(tmp_path / f"frames/take2_{number}_.png")
    table = reward.score([clip, *(tmp_path / name for name in ("a.webp", "a.png", "frames"))], prompt, image)
    assert len(table.drop(columns="clip").drop_duplicates()) == 1
