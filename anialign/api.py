"""The Python interface: `Reward.load(ref).score(clips, prompts, images)`."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.errors import BadMedia, UserError
from anialign.models.parallel import side_by_side
from anialign.models.reward.model import RewardModel
from anialign.models.reward.presets import PRESETS
from anialign.registry import is_uri, registered_folder
from anialign.report.scores import COLUMNS, SCORES, SIZES
from anialign.settings import RewardSettings

File = str | PathLike[str]


class Reward:
    """Scores clips on the six dimensions."""

    def __init__(self, model: RewardModel) -> None:
        self.model = model

    @classmethod
    def load(cls, ref: File = "standard", characters: File | None = None) -> "Reward":
        """`ref` is a reward folder, an MLflow URI, or a backbone preset (its training-free measures alone).

        `characters` is a folder of reference pictures, in place of any that the reward came with.
        """
        if is_uri(ref):
            model = RewardModel.from_folder(registered_folder(str(ref), "reward"))
        elif ref in PRESETS:
            model = RewardModel.untrained(RewardSettings.model_validate({"backbones": ref}))
        else:
            model = RewardModel.from_folder(Path(ref))
        return cls(replace(model, cast=Path(characters)) if characters else model)

    def score(
        self,
        clips: File | Iterable[File],
        prompts: str | Iterable[str | None] | None = None,
        images: File | Iterable[File | None] | None = None,
    ) -> pd.DataFrame:
        """A row for each clip, in order. One prompt or image serves every clip.

        A dimension that cannot apply is NaN. A clip that cannot be scored has its cause in `error`.
        """
        paths = [clips] if isinstance(clips, str | PathLike) else list(clips)
        jobs = list(zip(paths, _each(prompts, len(paths), "prompts"), _each(images, len(paths), "images"), strict=True))
        rows = side_by_side(lambda job: self._row(Path(job[0]), job[1] or "", job[2] and Path(job[2])), jobs, "scoring")
        for row in rows:
            for note in row.pop("notes", ()):
                warnings.warn(f"{row['clip']}: {note}", stacklevel=2)
        table = pd.DataFrame(rows, columns=COLUMNS)
        return table.astype(dict.fromkeys(SCORES, float) | dict.fromkeys(SIZES, "Int64"))

    def _row(self, clip: Path, prompt: str, image: Path | None) -> dict[str, Any]:
        try:
            judgement = self.model.judge(clip, prompt, image)
        except BadMedia as error:
            return {"clip": str(clip), "error": str(error)}
        return {"clip": str(clip), **judgement.scores, **judgement.size, "error": "", "notes": judgement.notes}


def _each(given: Any, count: int, name: str) -> list[Any]:
    values = [given] * count if given is None or isinstance(given, str | PathLike) else list(given)
    if len(values) != count:
        raise UserError(f"There are {count} clips but {len(values)} {name}. Give one for each clip, or one for all.")
    # A table's empty cell arrives as NaN.
    return [None if pd.isna(value) or value == "" else value for value in values]
