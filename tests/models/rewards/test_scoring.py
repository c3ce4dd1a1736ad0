import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest

from anialign import Reward, Sample
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import RewardSettings
from anialign.demo.animation import Faults, animate
from anialign.demo.drawing import backdrop
from anialign.demo.scene import Scene
from anialign.errors import UserError
from anialign.io.files import write_json
from anialign.io.images import write_png
from anialign.io.video import read_frames, write_video
from anialign.models.rewards.anime.copies import Subject
from anialign.models.rewards.anime.probes import QUICK, run_probes
from anialign.models.rewards.composite import CompositeReward


@pytest.fixture(scope="module")
def reward():
    return Reward.load("small")


@pytest.mark.parametrize(
    ("fault", "dimension"),
    [
        ("flicker", "smoothness"),
        ("weak_motion", "motion"),
        ("melting", "character_consistency"),
        ("colour_drift", "character_consistency"),
        ("colour_drift", "image_consistency"),
    ],
)
def test_a_fault_lowers_its_dimension_and_the_reward(reward, drawn, fault, dimension):
    clean, prompt, image = drawn()
    table = reward.score([clean, drawn(**{fault: 0.9})[0]], prompt, image)
    assert table[dimension][1] < table[dimension][0] - 0.02
    assert table["reward"][1] < table["reward"][0]


def test_what_cannot_apply_is_empty_with_its_reason(reward, drawn, tmp_path):
    clip, prompt, image = drawn()
    write_png(tmp_path / "nobody.png", backdrop(Scene.numbered(4)))
    table = reward.score([clip] * 3, [prompt, None, prompt], [image, None, tmp_path / "nobody.png"])
    assert table[list(DIMENSIONS)].isna().values.tolist() == [[0] * 6, [0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 1]]
    assert table["reward"][0] == pytest.approx(table.loc[0, list(DIMENSIONS)].mean())
    assert table["notes"][0] == ""
    assert "there is no prompt" in table["notes"][1]
    assert "no character could be told from the scenery" in table["notes"][2]


def test_a_typical_clip_gets_one_total_whichever_dimensions_it_lacks(reward):
    typical = dict(zip(DIMENSIONS, (0.9, 0.8, 0.7, 0.2, 0.3, 0.1), strict=True))
    model = replace(reward.model.anime, typical=typical)
    for count in range(4):
        lacking = typical | dict.fromkeys(DIMENSIONS[6 - count :])
        assert model.with_total(lacking)["reward"] == pytest.approx(0.5)


def test_arrival_is_a_third_of_the_reward_and_leaves_a_clip_with_no_last_image_as_it_was(reward, drawn, tmp_path):
    clip, prompt, image = drawn()
    write_png(tmp_path / "own.png", read_frames(clip)[-1])
    [plain] = reward.score(clip, prompt, image).to_dict("records")
    table = reward.score([clip] * 3, prompt, image, [None, tmp_path / "own.png", drawn(7)[2]])
    assert "arrival" not in plain
    assert table.drop(columns="arrival").to_dict("records")[0] == plain
    assert table["arrival"].tolist()[1:] == pytest.approx([1, 0], abs=0.2)
    assert table["reward"][1:].tolist() == pytest.approx((2 * plain["reward"] + table["arrival"][1:]) / 3)


def test_a_face_that_fills_the_frame_is_a_character(reward, drawn):
    scene = Scene.numbered(4)
    frames = np.ascontiguousarray(animate(scene, Faults(weak_motion=1))[:, 18:40, scene.x - 11 : scene.x + 11])
    assert reward.score(Sample(frames, 8, image=frames[0]))["character_consistency"].notna().all()


def test_a_character_who_vanishes_scores_low_and_not_empty(reward, drawn, tmp_path):
    clip, prompt, image = drawn()
    frames = read_frames(clip)
    frames[2:] = backdrop(Scene.numbered(4))
    write_video(tmp_path / "gone.mp4", frames, 8)
    kept, gone = reward.score([clip, tmp_path / "gone.mp4"], prompt, image)["character_consistency"]
    assert gone < 0.4 < 0.6 < kept


def test_an_impact_frame_costs_far_less_than_flicker(reward, drawn, tmp_path):
    frames = animate(Scene.numbered(4), Faults())
    frames[5] = 255 - frames[5]
    write_video(tmp_path / "impact.mp4", frames, 8)
    clean, impact, flicker = reward.score([drawn()[0], tmp_path / "impact.mp4", drawn(flicker=0.5)[0]])["smoothness"]
    assert clean - impact < (clean - flicker) / 2


def test_a_score_does_not_depend_on_its_batch_its_name_or_the_cache(reward, drawn, tmp_path, monkeypatch):
    clip, prompt, image = drawn(5)
    alone = reward.score(clip, prompt, image)["reward"][0]
    monkeypatch.setenv("ANIALIGN_CACHE", str(tmp_path / "empty"))
    renamed = shutil.copy(clip, tmp_path / "別名.mp4")
    assert reward.score([drawn(6)[0], renamed], prompt, image)["reward"][1] == alone
    whole = {entry: entry.read_bytes() for entry in (tmp_path / "empty" / "clips").rglob("*") if entry.is_file()}
    assert len(whole) == 2
    for damage in (lambda content: content[:100], lambda content: content[:-2000] + bytes(2000)):
        for entry, content in whole.items():
            entry.write_bytes(damage(content))
        assert reward.score(clip, prompt, image)["reward"][0] == alone
        assert sum(entry.read_bytes() == content for entry, content in whole.items()) == 1


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("アニメの女の子が歩く", "トラックが橋を渡る"),
        ("一个卡通小女孩在走路", "一辆卡车驶过大桥"),
        ("1girl,solo,chibi,walking,simple_background", "no_humans,truck,bridge,motor_vehicle"),
    ],
)
def test_japanese_chinese_and_tag_prompts_are_scored(reward, drawn, right, wrong):
    scores = reward.score([drawn()[0]] * 2, [right, wrong])["text_consistency"]
    assert scores[0] > scores[1] + 0.1


@pytest.mark.slow
def test_an_english_text_model_says_which_prompts_it_cannot_read(drawn):
    settings = RewardSettings(backbones="small", roles={"image_text": "timm/ViT-B-16-SigLIP"})
    prompts = ["少女が左へ歩く", "девушка идёт налево", "seorang gadis berjalan ke kiri"]
    named = "Kagome Higurashi (日暮) walks to the left towards Inuyasha"
    with pytest.warns(UserWarning, match="cannot read the prompt's language"):
        table = Reward(CompositeReward.untrained(settings)).score([drawn()[0]] * 4, [*prompts, named])
    assert table["text_consistency"].isna().tolist() == [True, True, True, False]


def test_the_end_of_a_long_prompt_counts(reward, drawn):
    clip, prompt, _ = drawn()
    opening = "The scene is calm and the light is soft. " * 10
    right, wrong = reward.score([clip] * 2, [opening + f"{prompt}. " * 6, opening + "A truck on a bridge. " * 6])[
        "text_consistency"
    ]
    assert right > wrong


def test_a_reference_picture_lets_a_character_look_like_it(reward, drawn, tmp_path):
    _, prompt, image = drawn()
    changed = replace(Scene.numbered(4), shirt=(20, 160, 40), haircut="bob", hair="blond")
    frames = animate(changed, Faults())
    write_video(tmp_path / "changed.mp4", frames, 8)
    (tmp_path / "cast" / "Aoi").mkdir(parents=True)
    write_png(tmp_path / "cast" / "Aoi" / "other outfit.png", frames[0])
    with_cast = Reward.load("small", characters=tmp_path / "cast")
    without, known = (scorer.score(tmp_path / "changed.mp4", prompt, image) for scorer in (reward, with_cast))
    assert known["character_consistency"][0] > without["character_consistency"][0] + 0.05


def test_a_reward_from_a_newer_release_is_refused_by_name(tmp_path):
    write_json(tmp_path / "reward.json", {"format": 99})
    with pytest.raises(UserError, match="reward format 99 is newer"):
        Reward.load(tmp_path)


@pytest.mark.slow
def test_corrupted_copies_of_real_anime_clips_score_lower(real_data):
    folder = real_data / "anisora"
    rows = [row for row in csv.DictReader((folder / "clips.csv").read_text().splitlines()) if row["prompt"]][1:3]
    subjects = [Subject(folder / row["clip"], row["prompt"], folder / row["image"], row["clip"]) for row in rows]
    probes = run_probes(Reward.load("standard").model.anime, subjects)
    assert len(probes["spoiled"]) == len(QUICK)
    assert [name for name, probe in probes["spoiled"].items() if probe["caught"] < probe["clips"]] == []
    assert max(probes["largest_harmless_move"].values()) < 0.03
    assert probes["twos_cost_less_than_mild_flicker"] == 2
