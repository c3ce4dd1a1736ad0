"""The validation page says what a dataset holds and where it is weak, and plays each clip that it names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.data.weaknesses import LOW_AGREEMENT, disputes, long_ratings
from anialign.models.evaluation.statistics import Interval
from anialign.reliability import FEWEST_TO_JUDGE_A_RATER, FEWEST_UNITS_FOR_AN_INTERVAL, is_discounted
from anialign.reports.gallery import KEY_FRAMES
from anialign.reports.pages import render
from anialign.reports.previews import Previews

MOST_SHOWN = 12


def dataset_page(report: Mapping[str, Any], ratings: pd.DataFrame) -> str:
    """Return the page as HTML. `ratings` has the checked rows of the ratings table."""
    previews, twins, disputed, by_rater = Previews(), [], [], report["by_rater"]
    if len(ratings):
        for clip, dimension in disputes(ratings, by_rater).head(MOST_SHOWN)[["clip", "dimension"]].to_numpy():
            rows = ratings[ratings["clip_path"] == clip]
            row = rows.iloc[0]
            pictures = {caption: Path(path) for key, caption in KEY_FRAMES.items() if (path := row[f"{key}_path"])}
            about = {"name": row["clip"], "path": Path(clip), "prompt": row["prompt"], "dimension": dimension}
            shown = previews.of([Path(clip)], list(pictures.values()))
            disputed.append({**about, "pictures": pictures, "previews": shown, "marks": _marks(rows, by_rater)})
    for twin in report["near_duplicates"][:MOST_SHOWN]:
        files, sides = [Path(twin["file"]), Path(twin["twin"])], []
        shown = previews.of(files) if twin["kind"] == "clip" else previews.of([], files)
        for file, split in zip(files, (twin["split"], twin["twin_split"]), strict=True):
            marks = _marks(ratings[ratings["clip_path"] == str(file)], by_rater) if len(ratings) else None
            sides.append({"file": file, "split": split, "preview": shown[file], "marks": marks})
        twins.append(sides)
    return render(
        "validation.html",
        report=report,
        twins=twins,
        disputed=disputed,
        alphas=_alphas(report),
        low_agreement=LOW_AGREEMENT,
        fewest_marks=FEWEST_TO_JUDGE_A_RATER,
        fewest_clips=FEWEST_UNITS_FOR_AN_INTERVAL,
    )


def _alphas(report: Mapping[str, Any]) -> dict[str, dict[str, Interval | None]]:
    """Return each dimension's α with its interval, by the raters whom it covers."""
    found: dict[str, dict[str, Interval | None]] = {name: {} for name in report["alpha"]}
    for raters, suffix in (("all raters", ""), ("reliable raters", "_of_reliable")):
        for name in found if f"alpha{suffix}" in report else ():
            alpha = report[f"alpha{suffix}"].get(name)
            low, high = report[f"alpha_interval{suffix}"].get(name) or (None, None)
            found[name][raters] = None if alpha is None else {"mean": alpha, "low": low, "high": high}
    return found


def _marks(rows: pd.DataFrame, by_rater: Mapping[str, Any]) -> dict[str, Any]:
    """Return who gave what: the raters, each dimension's marks in their order, and who is unreliable in it."""
    numbered = rows.assign(rater=range(len(rows)))
    table = long_ratings(numbered).pivot_table("value", "dimension", "rater", sort=False)
    marks = {name: [None if pd.isna(mark) else mark for mark in row] for name, row in table.iterrows()}
    raters = [rows["rater"].iloc[number] for number in table.columns]
    unreliable = {
        name: [rater in by_rater and is_discounted(by_rater[rater], name) for rater in raters] for name in marks
    }
    return {"raters": raters, "by_dimension": marks, "unreliable": unreliable}
