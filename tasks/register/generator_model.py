"""`anime-generator`: takes a table with a `prompt` in each row, and writes a clip for each.

Every registered version holds a copy of this file, so it calls only anialign's public names.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from anialign import Condition, Generator, Reward, UserError

OPTIONS = {"seed": 0, "strength": 1.0, "best_of": 1, "reward": "models:/anime-reward@champion"}
"""Each is a column, or one of `params` for all rows. These are their defaults."""
COLUMNS = ["prompt", "image", "last_image", "out", *OPTIONS]


class RegisteredGenerator(PythonModel):
    def load_context(self, context: Any) -> None:
        self.adapter = context.artifacts["adapter"]

    @cached_property
    def generator(self) -> Generator:
        return Generator.from_adapter(self.adapter)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = _rows(pd.DataFrame(model_input), params or {})
        rewards = {str(row["reward"]) for row in rows if row["best_of"] != 1}
        if len(rewards) > 1:
            raise UserError(f"The rows name {len(rewards)} rewards. Give all of them the same.")
        return self.generator.save(
            [Condition(row["prompt"], row.get("image"), row.get("last_image")) for row in rows],
            [row.get("out") or Path(tempfile.mkdtemp(prefix="anialign-"), "clip.mp4") for row in rows],
            [_whole(row["seed"]) for row in rows],
            strength=[row["strength"] for row in rows],
            best_of=[_whole(row["best_of"]) for row in rows],
            reward=Reward.load(*rewards) if rewards else None,
        )


def _rows(table: pd.DataFrame, params: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each row's filled cells, with the options that it leaves empty."""
    for names, known in ((table.columns, COLUMNS), (params, list(OPTIONS))):
        if unknown := [str(name) for name in names if name not in known]:
            raise UserError(f"anime-generator has no option {', '.join(unknown)}. It takes {', '.join(known)}.")
    rows = [
        OPTIONS | params | {name: cell for name, cell in row.items() if not pd.isna(cell)}
        for row in table.to_dict("records")
    ]
    if not all("prompt" in row for row in rows):
        raise UserError("Every row needs a `prompt`.")
    return rows


def _whole(number: Any) -> Any:
    """Undo pandas' change of a column with empty cells to floats."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


set_model(RegisteredGenerator())
