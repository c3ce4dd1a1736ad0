import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from scipy.stats import pearsonr, t

from anialign.config.dimensions import JUDGED
from anialign.data.weaknesses import rater_figures
from anialign.reliability import krippendorff_alpha
from anialign.reports.validation import dataset_page


def page_of(marks, twins=(), image=""):
    rows = pd.DataFrame(marks, columns=["clip_path", "rater", "motion_value"]).astype({"clip_path": str})
    empty = {f"{name}_value": np.nan for name in JUDGED if name != "motion"}
    rows = rows.assign(
        clip=rows["clip_path"], prompt="<b>a bird</b>", image_path=str(image), last_image_path="", **empty
    )
    counts = {"train": 2, "validation": 0, "test": 0}
    report = {"simulated": True, "splits": {"clips": counts}, "balance": {}, "near_duplicates": list(twins)}
    return dataset_page(report | rater_figures(rows), rows)


def test_disputed_clips_and_twins_can_be_watched_with_who_gave_what(birds, opened, plays):
    marks = [
        (birds[0], "aki", 4),
        (birds[0], "ben", 5),
        (birds[1], "aki", 1),
        (birds[1], "ben", 5),
        (birds[1], "美香", 1),
    ]
    twin = {"kind": "clip", "file": str(birds[0]), "split": "train", "twin": str(birds[2]), "twin_split": "test"}
    page = opened(page_of(marks, [twin], birds[-1]), phone=True)
    first, second = page.locator("[data-section=disputed] article").all()
    expect(second).to_contain_text(birds[0].name)
    expect(first).to_contain_text("<b>a bird</b>")
    assert first.locator("table").inner_text().split() == ["aki", "ben", "美香", "motion", "1", "5", "1"]
    plays(first)
    first.locator("header img").click()
    expect(page.locator(":popover-open")).to_have_text("start image")
    page.keyboard.press("Escape")
    plays(twins := page.locator("[data-section=twins] article"))
    twins.get_by_text("Marks of the train clip").click()
    assert twins.locator("table").inner_text().split() == ["aki", "ben", "motion", "4", "5"]


def test_the_random_and_the_reversed_rater_are_named_and_the_good_ones_are_not(birds, opened, tmp_path):
    rng, marks = np.random.default_rng(0), []
    for number, quality in enumerate(rng.integers(1, 6, 40)):
        (clip := tmp_path / f"{number}.mp4").symlink_to(birds[0])
        given = {"aki": quality, "ben": min(quality + 1, 5), "dice": rng.integers(1, 6), "rev": 6 - quality}
        marks += [(clip, rater, mark) for rater, mark in given.items()]
    page = opened(page_of(marks), phone=True)
    rows = page.locator("#by-rater tbody tr").all()
    assert [row.locator(".badge").all_inner_texts() for row in rows] == [
        [],
        [],
        ["seems random"],
        ["runs against the others"],
    ]
    assert all(float(row.locator(".pinned").inner_text()) > 0.9 for row in rows[:2])
    assert page.locator(".scrolls").evaluate_all("tables => tables.every(box => box.scrollWidth <= box.clientWidth)")
    # The good raters agree on the clips that they mark 5, which are among the furthest from the reversed rater.
    disputed = page.locator("[data-section=disputed] .disputed").all()
    assert len(disputed) == 12
    for row in disputed:
        aki, ben, _, rev = map(int, row.locator("td").all_inner_texts())
        assert (ben, rev) == (aki + 1, 6 - aki)
    lines = (
        disputed[0].locator("td").evaluate_all("marks => marks.map(mark => getComputedStyle(mark).textDecorationLine)")
    )
    assert lines == ["none", "none", "line-through", "line-through"]


def test_a_raters_agreement_and_alpha_have_their_intervals(birds, opened, tmp_path):
    marks = []
    for number in range(28):
        (clip := tmp_path / f"{number}.mp4").symlink_to(birds[0])
        # These correlate by 0.5 ** 0.5 over every four clips.
        marks += [(clip, "aki", (2, 2, 4, 4)[number % 4]), (clip, "ben", (1, 3, 3, 5)[number % 4])]
    page = opened(page_of(marks))
    plot = page.locator("#by-rater svg").first
    left, _, right = (line.bounding_box()["x"] for line in plot.locator(".grid").all())
    ends = plot.locator(".series").evaluate("bar => { const { x, width } = bar.getBBox(); return [x, x + width] }")
    expected = pearsonr([2, 2, 4, 4] * 7, [1, 3, 3, 5] * 7).confidence_interval()
    assert [2 * end / (right - left) - 1 for end in ends] == pytest.approx(list(expected), abs=0.01)

    units, values = np.repeat(np.arange(28), 2), np.array([mark for *_, mark in marks])
    without = [krippendorff_alpha(units[units != clip], values[units != clip]) for clip in range(28)]
    alpha, half = krippendorff_alpha(units, values), t.ppf(0.975, 27) * np.sqrt(27 * np.var(without))
    expect(page.locator("#alpha td.pinned")).to_have_text(f"{alpha:.2f} [{alpha - half:.2f}, {alpha + half:.2f}]")
    ends = page.locator("#alpha .series").evaluate(
        "bar => { const { x, width } = bar.getBBox(); return [x, x + width] }"
    )
    one = page.locator("#alpha .grid").last.evaluate("line => line.getBBox().x")
    assert [end / one for end in ends] == pytest.approx([alpha - half, alpha + half], abs=0.01)


def test_a_newcomer_has_no_agreement_yet(birds, opened):
    given = {"aki": (3, 4, 3), "ben": (3, 4, 3), "new": (4, 3, 4)}
    marks = [(birds[clip], rater, given[rater][clip]) for rater in given for clip in range(3)]
    assert opened(page_of(marks)).locator("#by-rater td.pinned").all_inner_texts() == ["–"] * 3


@pytest.mark.parametrize(("held_out", "never", "learns"), [(0, 0, 1), (2, 1, 1), (5, 1, 0)])
def test_it_says_which_test_clips_the_reward_learns_from(held_out, never, learns):
    report = {"splits": {"clips": {"test": 5}}, "held_out": held_out, "balance": {}, "near_duplicates": []}
    html = dataset_page(report | {"simulated": True, "weaknesses": [], "by_rater": {}, "alpha": {}}, pd.DataFrame())
    assert (html.count("never learns from"), html.count("then learns from")) == (never, learns)
