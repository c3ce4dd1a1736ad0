from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from playwright.sync_api import expect

from anialign.models.evaluation.ranking import ranking
from anialign.reports import gallery
from anialign.reports.comparison import comparison_page
from anialign.reports.previews import Previews
from anialign.reports.summary import ranked_generators

NONE = np.nan


@pytest.fixture
def compared(opened, tmp_path):
    def show(cases, measured):
        evaluation = {"prompts": len(cases), "simulated_ratings": False, "bad_clips": [], **ranking(measured)}
        return evaluation, opened(comparison_page(evaluation, cases, measured, tmp_path))

    return show


def test_one_lucky_clip_does_not_lead_and_means_are_on_shared_prompts(simulated, compared, plays):
    rewards = {
        "old": [0.2, 0.4, 0.9, 0.3],
        "lucky": [0.99, NONE, NONE, NONE],
        # Its mean over its own prompts is below the baseline's over all four.
        "new": [0.3, 0.5, NONE, 0.4],
        "other": [0.1, 0.1, 0.95, 0.1],
    }
    evaluation, page = compared(*simulated(rewards))
    assert (evaluation["ranking"], evaluation["unranked"]) == (["new", "old", "other", "lucky"], {"lucky": 1})
    assert evaluation["variants"]["lucky"]["reward_gain"]["mean"] == pytest.approx(0.79)
    assert page.locator("#ranking tbody .pinned").all_inner_texts() == ["0.400", "0.300", "0.100"]
    expect(page.locator("h1")).to_have_text("new scores highest, on too few prompts to be sure")
    expect(page.locator(".notice")).to_contain_text("lucky is not ranked: it has clips for 1 of 4 prompts")
    assert sorted(page.locator("article h3").all_inner_texts()) == ["shot 0", "shot 1", "shot 3"]
    assert page.locator(".prompts > *").count() == 4
    plays(page.locator("article").first)


@pytest.mark.parametrize("seed", range(20))
def test_the_order_the_means_and_the_gains_agree_whatever_is_missing(simulated, seed):
    rng = np.random.default_rng(seed)
    rewards = {name: np.where(rng.random((8, 2)) < rng.random(), NONE, rng.random((8, 2))) for name in "abcd"}
    found = ranking(simulated(rewards)[1])
    ranked, means = ranked_generators(found), found["measures"]["reward"]["means"]
    shared = np.all([~np.isnan(rewards[name]).all(axis=1) for name in ranked], axis=0)
    assert found["shared_prompts"] == shared.sum()
    assert ranked == sorted(ranked, key=lambda name: -means[name])
    for name in ranked:
        assert means[name] == pytest.approx(np.nanmean(rewards[name][shared], axis=1).mean())
        if name != "a" and "a" in ranked:
            assert found["variants"][name]["reward_gain"]["mean"] == pytest.approx(means[name] - means["a"])


@pytest.mark.parametrize(
    ("lead", "headline", "behind"),
    [
        (0.01, "No clear leader between a and b", "0.010 [-0.014, 0.034]"),
        (0.05, "a clearly leads", "0.050 [0.026, 0.074]"),
    ],
)
def test_it_says_whether_the_leaders_differ(simulated, compared, monkeypatch, lead, headline, behind):
    monkeypatch.setattr(gallery, "Previews", partial(Previews, room=0))
    # Both are far above the baseline. With this noise, a t interval over 20 prompts is ±0.024.
    noise = np.tile([0.05, -0.05], 10)
    page = compared(*simulated({"old": np.full(20, 0.2), "a": 0.5 + lead + noise, "b": np.full(20, 0.5)}))[1]
    expect(page.locator("h1")).to_have_text(headline)
    expect(runner_up := page.locator("#ranking tr", has_text="2. b")).to_contain_text(behind)
    bar, zero = (runner_up.locator(part).evaluate("line => line.getBBox().x") for part in (".series", ".neutral"))
    assert (bar > zero) == ("clearly" in headline)


def test_clips_of_different_shapes_are_equally_high_and_motion_names_one_figure(simulated, compared, drawn):
    cases, measured = simulated({"wide": [0.4], "square": [0.6]})
    cases[0].takes["square"][0] = replace(cases[0].takes["square"][0], clip=drawn()[0])
    page = compared(cases, measured)[1]
    page.wait_for_function("[...document.querySelectorAll('video')].every(clip => clip.videoWidth)")
    heights = """clips => clips.map(clip => {
      const { width, height } = clip.getBoundingClientRect();
      return Math.min(height, width * clip.videoHeight / clip.videoWidth);
    })"""
    square, wide = page.locator("video").evaluate_all(heights)
    assert square == pytest.approx(wide, abs=1) and wide > 300
    page.get_by_label("Enlarge (E)").click()
    square, wide = page.locator("video").evaluate_all(heights)
    assert square == pytest.approx(wide, abs=1)
    assert page.locator("th").all_text_contents().count("motion") == 1
    expect(page.locator("#ranking thead")).to_contain_text("relative acting")


def test_it_warns_of_a_still_leader_and_of_identical_clips(simulated, compared):
    cases, measured = simulated({"old": [0.4, 0.5], "copy": [0.4, 0.5], "still": [0.8, 0.9]})
    assert ranking(measured)["warnings"] == []
    measured.values["copy"] = measured.values["old"]
    measured.values["still"]["acting"] /= 10
    still, identical = compared(cases, measured)[1].locator(".notice").all_inner_texts()
    assert still.startswith("The leader, still, hardly moves: it has 10% of the others' acting.")
    assert identical.startswith("old and copy have identical clips in 2 of 2 pairs.")


def test_with_no_shared_prompt_nothing_is_ranked_and_the_clips_are_still_shown(simulated, compared):
    page = compared(*simulated({"a": [0.5, NONE], "b": [NONE, 0.9]}))[1]
    expect(page.locator("h1")).to_have_text("Nothing can be ranked")
    assert page.locator("video").count() == 2
