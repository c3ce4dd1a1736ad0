"""`anime-generator`: takes a table of `image`, `prompt` and, optionally, `seed` and `out`; writes a clip for each."""

import shutil
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from anialign.errors import UserError
from anialign.files import written_whole
from anialign.models.generator.source import Source
from anialign.models.generator.store import Request, SampleStore


class RegisteredGenerator(PythonModel):
    def load_context(self, context: Any) -> None:
        self.adapter = Path(context.artifacts["adapter"])

    @cached_property
    def source(self) -> Source:
        return Source.behind(self.adapter)

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = pd.DataFrame(model_input).reindex(columns=["image", "prompt", "seed", "out"])
        if rows[["image", "prompt"]].isna().any(axis=None):
            raise UserError("Every row needs an `image` and a `prompt`.")
        requests = [
            Request(row.prompt, Path(row.image), int(row.seed)) for row in rows.fillna({"seed": 0}).itertuples()
        ]
        paths = [Path(tempfile.mkdtemp(prefix="anialign-"), "clip.mp4") if pd.isna(out) else out for out in rows["out"]]
        with tempfile.TemporaryDirectory() as folder:
            samples = SampleStore(Path(folder), self.source).fetch(requests, "clips", self.source.adapter(self.adapter))
            for sample, path in zip(samples, paths, strict=True):
                with written_whole(Path(path)) as partial:
                    shutil.copyfile(Path(folder, sample.clip), partial)
        return pd.DataFrame({"clip": list(map(str, paths))})


set_model(RegisteredGenerator())
