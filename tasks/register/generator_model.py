"""`anime-generator`: takes a table of `image`, `prompt` and, optionally, `seed` and `out`; writes a clip for each.

Every registered version holds a copy of this file, so it calls only anialign's public names.
"""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from anialign import Condition, Generator, UserError


class RegisteredGenerator(PythonModel):
    def load_context(self, context: Any) -> None:
        self.adapter = context.artifacts["adapter"]

    @cached_property
    def generator(self) -> Generator:
        return Generator.from_adapter(self.adapter)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        table = pd.DataFrame(model_input).reindex(columns=["prompt", "image", "last_image", "seed", "out"])
        if table["prompt"].isna().any():
            raise UserError("Every row needs a `prompt`.")
        rows = list(table.astype(object).where(table.notna(), None).itertuples())
        conditions = [Condition(row.prompt, row.image, row.last_image) for row in rows]
        paths = [str(row.out or Path(tempfile.mkdtemp(prefix="anialign-"), "clip.mp4")) for row in rows]
        self.generator.save(conditions, paths, [int(row.seed or 0) for row in rows])
        return pd.DataFrame({"clip": paths})


set_model(RegisteredGenerator())
