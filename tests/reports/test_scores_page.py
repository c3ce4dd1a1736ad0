import base64

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from anialign.cli.clips import score
from anialign.io.images import write_png
from anialign.io.video import Video, write_video
from anialign.reports.explanation import OUTLINES

FLASHES = (15, 17, 19, 21, 23)


@pytest.mark.slow
def test_a_clip_plays_and_its_worst_frame_is_marked_with_the_cause(birds, opened, plays, tmp_path):
    frames = np.stack(list(Video(birds[2]).frames(range(24, 96, 2))))
    write_png(tmp_path / "first.png", frames[0])
    write_png(tmp_path / "last.png", frames[-1])
    frames[list(FLASHES)] //= 2
    write_video(tmp_path / "flash.mp4", frames, 12, preset="ultrafast")
    given = {"prompt": "a bird flies", "image": tmp_path / "first.png", "last_image": tmp_path / "last.png"}
    score([tmp_path / "flash.mp4"], **given, html=tmp_path / "why.html", assignments=["reward.backbones=small"])
    page = opened((tmp_path / "why.html").read_text())
    plays(card := page.locator("article"))
    assert card.locator("header figcaption").all_inner_texts() == ["start image", "last key frame"]
    expect(card.locator("[data-dimension=arrival]")).to_contain_text("A high score means: The clip ends on its last")
    # The small backbones read the prompt in one frame, which is then no worse than any other.
    expect(card.locator("[data-dimension=text_consistency] button")).to_contain_text("Read only at frame")

    smoothness = card.locator("[data-dimension=smoothness]")
    expect(cause := smoothness.get_by_role("button")).to_contain_text("the whole picture changes brightness")
    frame = int(cause.get_attribute("data-frame"))
    assert FLASHES[0] - 1 <= frame <= FLASHES[-1] + 1
    cause.click()
    expect(card.locator("output")).to_have_text(f"{frame + 1} / 36")
    dot, playhead = (smoothness.locator(part).bounding_box() for part in (".worst", ".playhead"))
    assert dot["x"] < playhead["x"] < dot["x"] + dot["width"]
    smoothness.locator("svg").click(position={"x": 1, "y": 20})
    expect(card.locator("output")).to_have_text("1 / 36")

    expect(card.locator(".legend i").first).to_have_css("color", f"rgb{OUTLINES[0]}")
    content = base64.b64decode(card.locator(".masks img").first.get_attribute("src").partition(",")[2])
    mask = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    is_outline = np.abs(mask - np.array(OUTLINES[0])).max(axis=2) < 60
    # An outline, and no fill: it vanishes when it is thinned.
    assert is_outline.sum() > 100
    assert not cv2.erode(is_outline.astype(np.uint8), np.ones((9, 9), np.uint8)).any()


@pytest.mark.slow
def test_each_fault_is_given_as_the_cause_and_the_sound_clip_has_none_of_them(birds, opened, tmp_path):
    frames, rng = np.stack(list(Video(birds[2]).frames(range(24, 96, 2)))), np.random.default_rng(0)
    write_png(tmp_path / "first.png", frames[0])
    faults = {
        "the picture is soft or blurred": [cv2.GaussianBlur(frame, (0, 0), 5) for frame in frames],
        "the picture is grainy": np.clip(rng.normal(frames, 20), 0, 255).astype(np.uint8),
        "Nothing in the clip acts": frames[[0] * len(frames)],
        "the colours have moved away": np.ascontiguousarray(frames[..., ::-1]),
    }
    for number, clip in enumerate([frames, *faults.values()]):
        write_video(tmp_path / f"take-{number}.mp4", clip, 12, preset="ultrafast")
    clips = sorted(tmp_path.glob("*.mp4"))
    score(clips, image=tmp_path / "first.png", html=tmp_path / "why.html", assignments=["reward.backbones=small"])
    page = opened((tmp_path / "why.html").read_text())
    sound, *spoiled = (page.locator("article", has_text=clip.name).inner_text() for clip in clips)
    for fault, text in zip(faults, spoiled, strict=True):
        assert fault in text
        assert fault not in sound
