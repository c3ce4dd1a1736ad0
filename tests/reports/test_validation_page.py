import numpy as np
import pandas as pd
from playwright.sync_api import expect

from anialign.config.dimensions import JUDGED
from anialign.data.weaknesses import rater_figures
from anialign.reports.validation import dataset_page


def page_of(marks, twins=()):
    rows = pd.DataFrame(marks, columns=["clip_path", "rater", "motion_value"]).astype({"clip_path": str})
    empty = {f"{name}_value": np.nan for name in JUDGED if name != "motion"}
    rows = rows.assign(clip=rows["clip_path"], prompt="<b>a bird</b>", **empty)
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
    page = opened(page_of(marks, [twin]), phone=True)
    first, second = page.locator("[data-section=disputed] article").all()
    expect(second).to_contain_text(birds[0].name)
    expect(first).to_contain_text("<b>a bird</b>")
    assert first.locator("table").inner_text().split() == ["aki", "ben", "美香", "motion", "1", "5", "1"]
    plays(first)
    plays(twins := page.locator("[data-section=twins] article"))
    twins.get_by_text("Marks of the train clip").click()
    assert twins.locator("table").inner_text().split() == ["aki", "ben", "motion", "4", "5"]


def test_the_random_and_the_reversed_rater_are_named_and_the_good_ones_are_not(birds, opened, tmp_path):
    rng, marks = np.random.default_rng(0), []
    for number, quality in enumerate(rng.integers(1, 6, 40)):
        (clip := tmp_path / f"{number}.mp4").symlink_to(birds[0])
        given = {"aki": quality, "ben": min(quality + 1, 5), "dice": rng.integers(1, 6), "rev": 6 - quality}
        marks += [(clip, rater, mark) for rater, mark in given.items()]
    rows = opened(page_of(marks)).locator("#by-rater tbody tr").all()
    assert [row.locator(".badge").all_inner_texts() for row in rows] == [
        [],
        [],
        ["seems random"],
        ["runs against the others"],
    ]
    assert all(float(row.locator(".pinned").inner_text()) > 0.9 for row in rows[:2])
