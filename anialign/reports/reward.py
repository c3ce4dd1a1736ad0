"""The report's section on the reward says how well it agrees with its raters, and plays the clips where it does not."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from anialign.errors import BadMedia
from anialign.reports.gallery import KEY_FRAMES
from anialign.reports.plots import Point, line_plot
from anialign.reports.previews import ROOM_BYTES, Previews
from anialign.reports.summary import overall_summary, plain_name


def reward_section(report: Mapping[str, Any], folder: Path | None) -> dict[str, Any]:
    """Return the content of `reward.json`, with what its section of the page needs besides."""
    dimensions, previews = report["dimensions"], Previews(folder, ROOM_BYTES // 6)
    curves = {plain_name(name): curve for name, results in dimensions.items() if (curve := _learning_curve(results))}
    # Bands would hide each other in one plot, so each curve has its own, on one scale.
    reach = [end for curve in curves.values() for point in curve for end in point[2:]]
    mistakes = [
        {"prompt": "", "given": [], **wrong, "dimension": name, "preview": None, "pictures": {}, "previews": {}}
        for name, results in dimensions.items()
        for wrong in results["most_wrong"]
    ]
    mistakes.sort(key=lambda wrong: -abs(wrong["rating"] - wrong["score"]))
    for wrong in mistakes:
        # A worker with no shared disk is not sent the rated clips. The page then says so in the clip's place.
        with suppress(BadMedia):
            [wrong["preview"]] = previews.of([Path(wrong["clip"])]).values()
            pictures = {caption: Path(wrong[key]) for key, caption in KEY_FRAMES.items() if wrong.get(key)}
            wrong |= {"pictures": pictures, "previews": previews.of([], list(pictures.values()))}
    return {
        **report,
        "sentences": overall_summary(report),
        "learning_curves": {
            name: line_plot({name: curve}, "clips rated", {"chance": 0.5}, percent=True, spanning=reach)
            for name, curve in curves.items()
        },
        "mistakes": mistakes,
    }


def _learning_curve(results: Mapping[str, Any]) -> list[Point]:
    curve = results["learning_curve"]
    # An older workspace's results have no intervals.
    intervals = results.get("learning_curve_intervals", [(None, None)] * len(curve))
    return [
        (clips, accuracy, accuracy, accuracy) if low is None else (clips, accuracy, low, high)
        for (clips, accuracy), (low, high) in zip(curve, intervals, strict=True)
    ]
