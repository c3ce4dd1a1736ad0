"""The page that says what a dataset holds, and where it is weak."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.images import read_image
from anialign.report.pages import render
from anialign.report.previews import picture_preview
from anialign.video import Video

MOST_SHOWN = 12


def validation_page(report: Mapping[str, Any], means: pd.DataFrame) -> str:
    def glance(kind: str, file: str) -> str:
        return picture_preview(
            read_image(Path(file)) if kind == "image" else next((v := Video(Path(file))).frames([len(v) // 2]))
        )

    twins = [
        {**twin, "pictures": [glance(twin["kind"], twin[side]) for side in ("file", "twin")]}
        for twin in report["near_duplicates"][:MOST_SHOWN]
    ]
    disputed = means.loc[(means["high"] - means["low"]).dropna().nlargest(MOST_SHOWN).index] if len(means) else means
    return render("validation.html", report=report, twins=twins, disputed=disputed.to_dict("records"))
