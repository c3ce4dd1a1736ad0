import re
from functools import partial

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from anialign.io.files import file_digest
from anialign.models.evaluation.results import prompt_rows
from anialign.models.evaluation.study import study_results
from anialign.reports import gallery
from anialign.reports.previews import Previews
from anialign.reports.training import training_section

# 17 prompts gain, and three lose.
GAINS = np.array([0.1] * 17 + [-0.01, -0.02, -0.05])
NONE_SCROLLS = "tables => tables.every(box => box.scrollWidth <= box.clientWidth)"


@pytest.fixture
def tuned(simulated, monkeypatch):
    """Twenty prompts on which `gapo` is better. Only the first few clips go inside the page, which keeps it small."""
    monkeypatch.setattr(gallery, "Previews", partial(Previews, room=500_000))

    def make(gains=GAINS, **options):
        cases, measured = simulated({"baseline": np.full(20, 0.5), "gapo": 0.5 + gains}, **options)
        for name, change in (("smoothness", 0.2), ("steadiness", 0.02), ("appeal", -0.01)):
            measured.values["gapo"][name] = measured.values["baseline"][name] + change
        return cases, measured

    return make


def test_it_opens_with_the_verdict_its_costs_the_judge_and_large_clips(tuned, report, opened, plays):
    page = opened(report(*tuned()))
    expect(page.locator("h1")).to_contain_text("GAPO passes the gate")
    gains, costs, judge = page.locator(".in-short section").all_inner_texts()
    assert "17 of 20 prompts got better" in gains and "smoothness +0.20" in gains
    assert "3 of 20 prompts got worse, the worst by 0.05" in costs and "Clearly down: appeal -0.01" in costs
    assert "wins 85% against the baseline by the reward. If it was trained on that reward, this flatters it" in judge
    assert "No person has voted" in judge
    clip = page.locator("video").first.bounding_box()
    assert clip["y"] < 768 - 150 and clip["width"] > 600
    plays(page.locator("article").first)

    checks = page.locator(".checks tr")
    assert checks.locator(".badge").all_inner_texts() == ["passed"] * 7
    expect(checks.filter(has_text="Does anything but the reward agree?")).to_contain_text("absence of flicker")
    meaning = page.get_by_text("No flicker, jitter or boiling lines.")
    expect(meaning).to_be_hidden()
    page.get_by_role("heading", name="Statistics").click()
    expect(meaning).to_be_visible()
    expect(page.locator(".measures tr", has_text="optical flow")).to_contain_text("neither better nor worse")

    # This prompt did not fit inside the page, and plays from its files.
    page.get_by_role("heading", name="Every prompt").click()
    assert page.locator(".prompts > *").count() == 20
    (row := page.locator(".prompts > details").last).locator("summary").click()
    expect(row).to_contain_text("Not inside this page")
    plays(row)
    assert row.locator("article img").evaluate("image => image.decode().then(() => image.naturalHeight)") == 480


@pytest.mark.parametrize(
    ("gains", "headline", "outcome", "advice"),
    [
        (-GAINS, "Nothing is promoted: GAPO is rejected", "failed", 0),
        (np.tile([0.11, -0.1], 10), "Nothing is promoted yet: there is too little evidence", "open", 1),
    ],
)
def test_the_other_verdicts_say_why(tuned, report, opened, gains, headline, outcome, advice):
    page = opened(report(*tuned(gains)))
    expect(page.locator("h1")).to_contain_text(headline)
    expect(page.locator("ul.lead")).to_contain_text("No clear gain in reward")
    expect(page.locator(".checks tr", has_text="Did the reward rise?").locator(".badge")).to_have_text(outcome)
    assert page.locator(".notice", has_text="more test prompts").count() == advice


def test_best_and_worst_count_every_seed(simulated, report, opened, plays, birds):
    # The first prompt has the best first seed, and loses 0.17 over all three.
    after = [[0.9, 0.27, -0.18], *([0.5 + gain] * 3 for gain in (0.01, 0.02, 0.05))]
    cases, measured = simulated({"baseline": np.full((4, 3), 0.5), "gapo": after})
    measured.values["gapo"]["motion"][0] -= [0, 0.3, 0.6]
    row = prompt_rows(cases, measured, "baseline")[0]
    assert (row["prompt"], row["image"], row["last_image"]) == ("shot 0", str(birds[-1]), None)
    assert row["variants"]["gapo"] == {
        "clips": [str(birds[1])] * 3,
        "rewards": after[0],
        "reward": pytest.approx(0.33),
        "gain": pytest.approx(-0.17),
        "moved": {"motion": pytest.approx(-0.3, abs=0.01)},
    }
    page = opened(report(cases, measured))
    expect(page.locator("[data-section=best] h3")).to_have_text("shot 3")
    worst = page.locator("[data-section=worst] article")
    for text in ("shot 0", "-0.170 in reward, over 3 seeds", "motion -0.30", "This is seed 2, the most typical"):
        expect(worst).to_contain_text(text)
    (other := worst.locator("details", has_text="Seed 1: +0.400")).locator("summary").click()
    plays(other)


@pytest.mark.parametrize("captions", [[], ["start image", "last key frame"]])
def test_a_prompt_shows_the_key_frames_that_it_has(simulated, report, opened, plays, birds, captions):
    picture = birds[-1] if captions else None
    page = opened(report(*simulated({"baseline": [0.5], "gapo": [0.6]}, image=picture, last_image=picture)))
    assert page.locator("article header figcaption").all_inner_texts() == captions
    plays(page.locator("article"))
    for image in page.locator("article header img").all()[1:]:
        image.click()
        assert image.bounding_box()["width"] > 1000


def test_votes_vbench_and_videoscore_are_shown_with_their_figures(tuned, report, opened, birds):
    cases, measured = tuned(outside=True)
    for name, change in (("vbench_imaging_quality", 0.25), ("videoscore_visual_quality", -0.125)):
        measured.values["baseline"][name][:] = 0.5
        measured.values["gapo"][name][:] = 0.5 + change
    sides = {"left": file_digest(birds[1]), "right": file_digest(birds[0]), "simulated": True}
    votes = [{**sides, "rater": str(number), "outcome": outcome} for number, outcome in enumerate([1, 1, 1, 0, -1])]
    page = opened(report(cases, measured, human=study_results(cases[:1], votes, "gapo")))
    expect(page.locator(".in-short")).to_contain_text("Simulated voters chose it in 60% of blind votes")
    study = page.locator("#study ~ .scrolls tr").last
    for text in ("70%", "wins 60%, ties 20%, loses 20%", "5 simulated"):
        expect(study).to_contain_text(text)
    expect(page.locator(".checks tr", has_text="Did VideoScore visual quality hold up?")).to_contain_text("failed")

    page.get_by_role("heading", name="Statistics").click()
    vbench = page.locator(".measures tr", has_text="VBench imaging quality")
    assert vbench.locator(".pinned").inner_text().split() == ["0.750", "+0.250", "[+0.250,", "+0.250]"]
    harmed = page.locator(".measures tr", has_text="VideoScore visual quality")
    expect(harmed.locator(".bad")).to_contain_text("0.375")
    # The plot has a scale, and the fall lies to the left of the limit, which lies to the left of no change.
    assert harmed.locator("text").all_text_contents() == ["-0.15", "-0.1", "-0.05", "0"]
    places = [harmed.locator(part).bounding_box()["x"] for part in ("circle", ".limit", ".neutral")]
    assert places == sorted(places)


def test_on_a_phone_each_figure_plot_and_explanation_is_in_view_under_its_label(simulated, report, opened):
    rewards = {name: [0.5] for name in ("baseline", "sft", "dpo")} | {"gapo": [0.625]}
    page = opened(report(*simulated(rewards)), phone=True)
    assert page.locator("video").first.bounding_box()["width"] > 320
    page.get_by_role("heading", name="Statistics").click()
    row = page.locator(".measures tbody tr").first
    for part, text in (("th", "reward"), (".pinned", "0.625"), (".plot", "0.1"), (".words", "weighted mean")):
        expect(row.locator(part)).to_contain_text(text)
        assert 0 <= (box := row.locator(part).bounding_box())["x"] <= 390 - box["width"]
    labels = row.locator("td").evaluate_all("cells => cells.map(cell => getComputedStyle(cell, '::before').content)")
    assert labels[:4] == ['"gapo"', '"baseline"', '"sft"', '"dpo"']
    assert page.locator(".scrolls").evaluate_all(NONE_SCROLLS)


def test_a_change_that_prints_as_zero_is_neither_better_nor_worse(simulated, report, opened):
    page = opened(report(*simulated({"baseline": [0.5] * 4, "gapo": [0.4996, 0.5004, 0.4994, 0.6]})))
    expect(page.locator(".in-short")).to_contain_text("1 of 4 prompts got better")
    expect(page.locator(".in-short")).to_contain_text("1 of 4 prompts got worse, the worst by 0.001.")
    assert page.locator(".prompts .change").all_text_contents() == ["-0.001", "+0.000", "+0.000", "+0.100"]
    assert page.locator(".prompts .change:is(.good, .bad)").all_text_contents() == ["-0.001", "+0.100"]


def band_ends(plot):
    """Read a plot's band back through its scale: return the lowest and the highest value that it covers."""
    ticks = [float(text.rstrip("%")) for text in plot.locator(".grid + text").all_text_contents()]
    box = "part => { const { y, height } = part.getBBox(); return [y + height, y] }"
    top, bottom = (line.evaluate(box)[0] for line in (plot.locator(".grid").last, plot.locator(".grid").first))
    expect(band := plot.locator("polygon")).to_be_visible()
    return [np.interp(y, (top, bottom), (ticks[-1], ticks[0])) for y in band.evaluate(box)]


def test_curves_have_their_bands_and_the_rewards_mistakes_their_key_frames(simulated, report, opened, birds, tmp_path):
    history = [{"step": step, "validation_gain": step / 100, "validation_error": 0.01} for step in (2, 8)]
    training = training_section(
        {"gapo": history}, [], {"pairs": 0, "groups": 0, "picked": 0, "dropped": {}}, tmp_path, 2
    )
    wrong = {"clip": str(birds[0]), "rating": 1, "score": 0.1, "image": str(birds[-1]), "last_image": ""}
    figures = ("pair_accuracy", "pair_accuracy_any_generator", "why", "test_clips", "cross_validated", "spearman")
    motion = dict.fromkeys(
        (*figures, "spearman_within_generator", "spearman_of_generator_alone", "rater_agreement")
    ) | {
        "learning_curve": [[0, 0.6], [40, 0.9]],
        "learning_curve_intervals": [[0.42, 0.7], [0.75, 0.96]],
        "most_wrong": [wrong, wrong | {"image": str(tmp_path / "gone.png")}],
    }
    reward = {"ratings": "simulated", "warnings": [], "overall": {"answers": 0}, "probes": {"clips": 0}}
    cases, measured = simulated({"baseline": [0.5], "gapo": [0.6]})
    page = opened(report(cases, measured, training, reward | {"dimensions": {"motion": motion}}))
    page.evaluate("for (const fold of document.querySelectorAll('details')) fold.open = true")
    gain = band_ends(page.get_by_role("img", name="Gain in reward"))
    assert gain == pytest.approx([0.02 - 0.0196, 0.08 + 0.0196], abs=2e-4)
    assert band_ends(page.locator("#learning-curves svg")) == pytest.approx([42, 96], abs=0.1)
    shown, lost = page.locator("#mistakes article").all()
    assert (lost.locator("img").count(), lost.locator("video").count()) == (0, 1)
    # A player is built once it is on screen, and only then has its button.
    shown.scroll_into_view_if_needed()
    shown.locator("header").get_by_label("Enlarge this").click()
    expect(page.locator(":popover-open")).to_have_text("start image")


def test_text_is_legible_in_light_and_in_dark(simulated, report, opened):
    def luminance(part, colour):
        text = page.locator(part).first.evaluate("(part, colour) => getComputedStyle(part)[colour]", colour)
        rgb = np.array(re.findall(r"\d+", text), float) / 255
        return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4) @ (0.2126, 0.7152, 0.0722)

    page = opened(report(*simulated({"baseline": [0.5, 0.5], "gapo": [0.4, 0.7]})))
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        paper = luminance("body", "backgroundColor")
        assert (paper > 0.5) == (scheme == "light")
        for part in ("h1", ".note", ".change.good", ".change.bad", ".note a"):
            darker, lighter = sorted((paper, luminance(part, "color")))
            # This is WCAG's least contrast for body text.
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_a_clip_that_has_no_frame_to_show_yet_shows_its_poster(simulated, report, opened):
    page = opened(report(*simulated({"baseline": [0.5], "gapo": [0.6]})))
    clip = page.locator("video").first
    expect(page.locator("article output").first).to_be_visible()
    # A video with neither a source nor a poster draws what one does in its first seek: only its background.
    page.evaluate("document.querySelector('clip-player[autoplay]').setVisible(false)")
    clip.evaluate("clip => clip.removeAttribute('poster')")
    blue, _, red = cv2.imdecode(np.frombuffer(clip.screenshot(), np.uint8), cv2.IMREAD_COLOR).mean(axis=(0, 1))
    assert blue > red + 40, "the shot is mostly sky"


def test_a_reports_clips_play_in_step_in_each_browser(tuned, report, any_tab, tmp_path):
    (tmp_path / "report.html").write_text(report(*tuned()))
    any_tab.goto((tmp_path / "report.html").as_uri())
    # The first is inside the page, and the second is linked.
    for section in ("typical", "best"):
        player = f"document.querySelector('[data-section={section}] clip-player[autoplay]')"
        any_tab.evaluate(f"{player}.scrollIntoView()")
        any_tab.wait_for_function(f"{player}.videos.every(clip => clip.currentTime > 0.3)")
        any_tab.evaluate(f"{player}.seek(60)")
        assert any_tab.evaluate(f"{player}.videos.map(clip => Math.floor(clip.currentTime * clip.dataset.fps))") == [
            60,
            32,
        ]


def test_a_workspaces_report_has_its_curves_and_plays_the_rewards_mistakes(finished, opened, plays, load):
    rows = load(finished / "reports/evaluation.json")["by_prompt"]
    page = opened((finished / "reports/report.html").read_text(), phone=True)
    assert page.locator("h1").inner_text().startswith("Nothing is promoted")
    assert page.get_by_text("ratings behind this reward are simulated").is_visible()
    assert page.get_by_text("by the reward that it was trained on").is_visible()
    plays(page.locator("article").first)
    assert page.locator("article").first.locator("video").count() == len(rows[0]["variants"])
    page.evaluate("for (const fold of document.querySelectorAll('details')) fold.open = true")
    assert page.get_by_text("evaluate.vbench is not set").is_visible()
    assert page.get_by_text("timm/resnet18.a1_in1k").count() == 4
    assert "limit" in page.get_by_role("img", name="Drift").text_content()
    mistake = page.locator("#mistakes article").first
    plays(mistake)
    expect(mistake).to_contain_text("simulated-1")
    expect(mistake.locator("header figcaption")).to_have_text("start image")
    assert page.locator(".scrolls").evaluate_all(NONE_SCROLLS)
    assert len(rows) == 2
    assert all(
        (finished / file).is_file() for row in rows for file in (row["image"], *row["variants"]["gapo"]["clips"])
    )
