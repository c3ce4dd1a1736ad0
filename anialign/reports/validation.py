"""The validation page says what a dataset holds, and where it is weak."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.data.weaknesses import clip_means
from anialign.io.images import read_image
from anialign.io.video import Video
from anialign.reports.pages import picture_preview, render

MOST_SHOWN = 12


def dataset_page(report: Mapping[str, Any], ratings: pd.DataFrame) -> str:
    return validation_page(report, clip_means(ratings) if len(ratings) else pd.DataFrame())


def validation_page(report: Mapping[str, Any], means: pd.DataFrame) -> str:
    def thumbnail(kind: str, file: str) -> str:
        return picture_preview(
            read_image(Path(file)) if kind == "image" else next((v := Video(Path(file))).frames([len(v) // 2]))
        )

    twins = [
        {**twin, "pictures": [thumbnail(twin["kind"], twin[side]) for side in ("file", "twin")]}
        for twin in report["near_duplicates"][:MOST_SHOWN]
    ]
    disputed = means.loc[(means["high"] - means["low"]).dropna().nlargest(MOST_SHOWN).index] if len(means) else means
    return render("validation.html", report=report, twins=twins, disputed=disputed.to_dict("records"))
