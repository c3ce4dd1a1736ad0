"""What each mode shows, in what order, and what its answers become."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from rating_page import MAKERS, PHONE, SHOTS, serving, stored
from real_clips import WIDTH
from safetensors.numpy import save_file

from anialign import workspace
from anialign.annotation.assignment import Assignment
from anialign.annotation.items import pool_items
from anialign.annotation.modes import Duel
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.answers import AnswerLog
from anialign.data.assembly import write_dataset
from anialign.data.collection import Collection
from anialign.data.records import read_clips
from anialign.io.files import file_digest, write_json
from anialign.io.formats import write_manifest


def votes():
    AnswerLog(workspace.answer_log(), workspace.ANSWERS).synchronised()
    names = {file_digest(clip): clip.stem for clip in workspace.SAMPLES.glob("clips/*.mp4")}
    rows = Collection.of_workspace(Settings()).rows("votes").itertuples()
    return [(names[row.left_digest], names[row.right_digest], row.overall) for row in rows]


def test_a_duel_takes_one_key_starts_with_the_closest_rewards_and_becomes_an_overall_vote(rater):
    workspace.CLIPS.unlink()
    rewards = {"bird2": (0.1, 0.5, 0.53, 0.9), "pool1": (0.7, 0.2, 0.4, 0.71)}
    groups = [
        [{"clip": f"clips/{maker}_{shot}.mp4", "reward": rewards[shot][place]} for place, maker in enumerate(MAKERS)]
        for shot in SHOTS
    ]
    write_json(workspace.SCORES, {"groups": [{"candidates": group} for group in groups]})
    mika, shown = rater(), []
    mika.keys("m")
    for key in "12t":
        shown.append(mika.clips())
        mika.keys(key)
    # Slow motion has outlasted three items.
    expect(mika.page.get_by_label("Slow motion")).to_have_text("½×")
    mika.page.wait_for_function("document.querySelector('video').playbackRate === 0.5")
    closest = [{"wan_pool1", "fp_pool1"}, {"veo_bird2", "hy_bird2"}, {"veo_pool1", "hy_pool1"}]
    assert list(map(set, shown)) == closest
    assert votes() == [(*pair, vote) for pair, vote in zip(shown, ("left", "right", "tie"), strict=True)]


def test_the_pools_takes_duel_by_their_weighted_scores_and_are_not_copied(studio):
    write_dataset(workspace.DATASET, Collection.of_workspace(Settings()))
    motion = {"wan": 0.2, "veo": 0.9, "hy": 0.8}
    scores = np.array([motion[clip.generator] for clip in read_clips(workspace.DATASET)])
    unseen = {name: np.full(3, np.nan) for name in DIMENSIONS} | {"motion": scores, "appeal": np.array([1.0, 1, 0])}
    save_file(unseen, workspace.UNSEEN_SCORES)
    write_manifest(workspace.REWARD, "reward", {"weights": dict.fromkeys(DIMENSIONS, 1) | {"appeal": 0}})
    duel = Duel(pool_items(Settings()).values(), [])
    item = duel.items[Assignment(duel, []).offer(("Mika", True), [])]
    about = duel.meaning(item, sorted(item.clips), {"vote": "left"})["about"]
    assert (about["left"], about["right"], workspace.MEDIA.exists()) == ("hy_bird2.mp4", "veo_bird2.mp4", False)


def test_pick_fills_a_full_hd_screen_turns_plainly_to_the_worst_and_outlives_a_reload(rater):
    mika = rater(mode="Pick", viewport={"width": 1920, "height": 1080})
    mika.page.reload()
    mika.wait()
    shown, question, videos = mika.clips(), mika.page.locator("#form h2"), mika.page.locator("video")
    assert [video.bounding_box()["width"] > 720 for video in videos.all()] == [True] * 4
    poster = (
        "video => fetch(video.poster).then(reply => reply.blob()).then(createImageBitmap).then(image => image.width)"
    )
    assert videos.first.evaluate(poster) == WIDTH
    expect(question).to_have_text("Which take is best?")
    colour = question.evaluate("heading => getComputedStyle(heading).color")
    videos.nth(2).dblclick()
    expect(question).to_have_text("Now, which is worst?")
    expect(question).not_to_have_css("color", colour)
    expect(mika.page.locator("#stage figcaption").nth(2)).to_contain_text("Best")
    mika.keys("u", "2", "4")
    assert votes() == [(shown[1], shown[3], "left")]


def test_each_mark_has_a_meaning_in_both_languages_and_in_a_rubric_that_gives_none(rater):
    workspace.RUBRIC.write_text(
        Path(workspace.PACKAGE, "annotation/rubric.yaml").read_text().partition("appeal:")[0]
        + 'appeal: {en: {title: "Look:", guide: "Ours."}}\n'
    )
    mika = rater()
    legend = mika.page.locator(".guide li")
    mika.keys("ArrowDown")
    expect(legend.nth(1)).to_have_text("2 Barely moves")
    mika.page.get_by_label("language").select_option("ja")
    expect(legend.nth(1)).to_have_text("2 ほとんど動かない")
    expect(mika.page.get_by_label("スロー再生")).to_be_visible()
    mika.keys("ArrowDown")
    expect(legend.last).to_have_text("5 とても良い")


def test_every_mode_is_in_japanese_and_fits_a_phone(rater):
    mika = rater(locale="ja-JP", viewport=PHONE, has_touch=True, is_mobile=True)
    questions = {"二択": "どちらのテイクを採用しますか", "選択": "最も良いテイクは", "比較": "どちらが良いですか"}
    for mode, question in {"採点": "滑らかさ", **questions}.items():
        mika.click(mode)
        expect(mika.page.locator("#form")).to_contain_text(question)
        words = mika.page.locator("#modes, #count, #key-frames, #form, footer").all_inner_texts()
        assert not re.findall("[A-Za-z]{2,}", " ".join(words))
        parts = mika.page.locator("header button, video, .choices button, footer button")
        boxes = parts.evaluate_all("parts => parts.map(part => part.getBoundingClientRect().toJSON())")
        assert all(0 <= box["left"] < box["right"] <= PHONE["width"] for box in boxes)
        assert all(0 <= box["top"] < box["bottom"] <= PHONE["height"] for box in boxes)
    mika.click("同じくらい")
    expect(mika.page.locator("#saved")).to_have_text("保存済み同じくらい")
    assert [answer.content["duel"]["outcome"] for answer in stored()] == [0]


def test_key_frames_stand_side_by_side_and_a_clip_without_any_is_asked_less(rater):
    workspace.CLIPS.write_text(
        "clip,prompt,image,last_image\nwan_bird2.mp4,flies,blue-bird.jpg,cat-pool.jpg\nhy_bird2.mp4,flies,,\n"
    )
    mika, seen = rater(), {}
    for _ in range(2):
        images = mika.page.locator("#key-frames img").all()
        assert len({image.bounding_box()["y"] for image in images}) <= 1
        seen[mika.clips()[0]] = [image.get_attribute("alt") for image in images], mika.page.locator(".question").count()
        mika.keys("3", "Enter")
    assert seen == {"wan_bird2": (["Start", "End"], 6), "hy_bird2": ([], 4)}


def test_a_long_prompt_takes_the_room_that_the_form_leaves(rater):
    workspace.CLIPS.write_text(f"clip,prompt,image\nwan_bird2.mp4,{'The bird flies on. ' * 18},blue-bird.jpg\n")
    page = rater(viewport={"width": 1440, "height": 900}).page
    for part in ("#prompt", ".questions"):
        assert page.locator(part).evaluate("part => part.scrollHeight <= part.clientHeight")


def test_an_unreadable_clip_cannot_be_scored_and_is_reopened_once_mended_and_new_clips_appear(rater):
    workspace.CLIPS.write_text("clip\nbroken.mp4\n")
    Path("data/broken.mp4").write_bytes(b"not a clip")
    mika = rater()
    expect(mika.message).to_contain_text("cannot be played")
    mika.keys("3", "Enter")
    answer = {"mode": "rate", "rater": "Mika", "id": "1", "item": mika.item, "shown": [], "given": {"motion": 1}}
    assert (mika.page.request.post(f"{mika.page.url}api/answer", data=answer).status, stored()) == (422, [])
    mika.keys("s")
    shutil.copy("data/wan_bird2.mp4", "data/broken.mp4")
    mika.click(r"Skipped \(1\)")
    mika.keys("3", "Enter")
    expect(mika.page.get_by_text("This mode is done")).to_be_visible()
    workspace.CLIPS.write_text("clip\nbroken.mp4\nveo_pool1.mp4\n")
    expect(mika.page.locator("#count")).to_have_text("1 done, 1 left")
    assert mika.clips() == ["veo_pool1"]


@pytest.mark.slow
def test_a_clip_that_only_the_browser_fails_on_cannot_be_scored(rater):
    mika = rater()
    mika.page.route("**/media/*", lambda route: route.fulfill(body=b"not a clip"))
    mika.page.reload()
    expect(mika.message).to_contain_text("cannot be played")
    mika.wait()
    mika.keys("3", "Enter")
    assert not stored()


@pytest.mark.slow
def test_an_answer_is_kept_though_a_run_replaces_the_candidates_meanwhile(rater):
    mika = rater(mode="Pick")
    shown = mika.clips()
    shutil.rmtree(workspace.CANDIDATES)
    expect(rater("Ren").button("Pick")).to_have_count(0)
    mika.keys("1", "2")
    assert votes() == [(*shown[:2], "left")]


@pytest.mark.slow
def test_firefox_plays_and_saves_a_rating(studio, firefox):
    with serving(Settings()) as address:
        firefox.goto(address)
        firefox.wait_for_function("document.querySelector('dialog').open")
        for key in ("M", "Enter"):
            firefox.keyboard.press(key)
        firefox.wait_for_function(
            "document.querySelector('video')?.currentTime > 0.2 && document.body.ariaBusy === 'false'"
        )
        for key in "555555":
            firefox.keyboard.press(key)
        firefox.wait_for_function("document.querySelector('#saved').textContent")
        firefox.goto("about:blank")
    assert [(answer.rater, set(answer.content["scores"].values())) for answer in stored()] == [("M", {1})]
