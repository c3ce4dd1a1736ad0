"""The report's section on the reward says how well it agrees with its raters, and plays the clips where it does not."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from anialign.errors import BadMedia
from anialign.reports.plots import line_plot
from anialign.reports.previews import ROOM_BYTES, Previews
from anialign.reports.summary import overall_summary, plain_name


def reward_section(report: Mapping[str, Any], folder: Path | None) -> dict[str, Any]:
    """Return the content of `reward.json`, with what its section of the page needs besides."""
    dimensions, previews = report["dimensions"], Previews(folder, ROOM_BYTES // 6)
    curves = {
        plain_name(name): [(clips, accuracy, 0) for clips, accuracy in results["learning_curve"]]
        for name, results in dimensions.items()
        if results["learning_curve"]
    }
    mistakes = [
        {"prompt": "", "given": [], **wrong, "dimension": name, "preview": None}
        for name, results in dimensions.items()
        for wrong in results["most_wrong"]
    ]
    mistakes.sort(key=lambda wrong: -abs(wrong["rating"] - wrong["score"]))
    for wrong in mistakes:
        # A worker with no shared disk is not sent the rated clips. The page then says so in the clip's place.
        with suppress(BadMedia):
            [wrong["preview"]] = previews.of([Path(wrong["clip"])]).values()
    return {
        **report,
        "sentences": overall_summary(report),
        "learning_curves": curves and line_plot(curves, "clips rated", {"chance": 0.5}, percent=True),
        "mistakes": mistakes,
    }
