import csv

import cv2
import numpy as np
import pytest

from anialign.data import first_frames
from anialign.data.first_frames import group, matches, read_thumbnails, thumbnails
from anialign.demo.drawing import start_image
from anialign.demo.scene import Scene
from anialign.io.images import fitted, read_image

LOOKS = {
    "small": lambda picture: fitted(picture, 170, 96),
    "stretched": lambda picture: cv2.resize(picture, (256, 256)),
    "cropped": lambda picture: fitted(picture, 400, 300),
    "recoded": lambda picture: cv2.imdecode(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 30])[1], 1),
    "black bars": lambda picture: np.pad(picture, ((80, 80), (0, 0), (0, 0))),
    "grey all round": lambda picture: np.pad(picture, ((60, 60), (60, 60), (0, 0)), constant_values=128),
    "warm": lambda picture: (picture * [1.15, 1, 0.75]).clip(0, 255).astype(np.uint8),
    "dark": lambda picture: (255 * (picture / 255) ** 1.8).astype(np.uint8),
    "grey": lambda picture: picture.mean(axis=2, keepdims=True).repeat(3, axis=2).astype(np.uint8),
}


def test_real_takes_of_seven_generators_fall_into_their_shots_and_match_their_start_images(real_data):
    folder = real_data / "animationbench"
    rows = list(csv.DictReader((folder / "clips.csv").read_text().splitlines()))
    names = [row["image"] for row in rows]
    frames = [read_thumbnails(folder / row["clip"], is_image=False) for row in rows]
    assert group(frames) == [names.index(name) for name in names]
    images = sorted(set(names))
    known = [read_thumbnails(folder / name, is_image=True) for name in images]
    assert matches(frames, known) == [[images.index(name)] for name in names]


def test_a_picture_is_itself_in_another_size_framing_or_grade_but_not_with_its_character_moved(real_data):
    picture = read_image(real_data / "animationbench/images/blue-bird.jpg")
    moved, bird, sky = picture.copy(), np.s_[80:260, 20:250], np.s_[80:260, 320:550]
    moved[bird], moved[sky] = picture[sky], picture[bird]
    known = [thumbnails(moved), thumbnails(picture)]
    found = matches([thumbnails(look(picture)) for look in LOOKS.values()], known)
    assert dict(zip(LOOKS, found, strict=True)) == {name: [1] for name in LOOKS}


def test_shots_on_one_background_stay_apart_and_each_is_compared_with_only_a_few(monkeypatch):
    base = vars(Scene.numbered(0))
    casts = [{"x": x, "haircut": cut} for x in (24, 28, 32, 36, 40) for cut in ("spiky", "bob", "tails")]
    pictures = [start_image(Scene(**base | cast)) for cast in casts]
    frames = [thumbnails(picture) for picture in (*pictures, *map(LOOKS["warm"], pictures))]
    compare, pairs = first_frames._difference, []
    monkeypatch.setattr(first_frames, "_difference", lambda *pair: pairs.append(pair) or compare(*pair))
    monkeypatch.setattr(first_frames, "ROWS_AT_ONCE", 7)
    assert group(frames) == [*range(15)] * 2
    assert len(pairs) < 4 * len(frames)


@pytest.mark.parametrize("shape", [(64, 64, 3), (2, 2, 3), (2, 900, 3)])
def test_blank_frames_match_nothing(shape):
    assert group([thumbnails(np.zeros(shape, np.uint8))] * 2) == [0, 1]
