"""`anime-generator`: takes a table of `image`, `prompt` and, optionally, `seed` and `out`; writes a clip for each."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from anialign.errors import UserError
from anialign.formats import read_manifest
from anialign.images import fitted, read_image
from anialign.models.generator.presets import Sampler
from anialign.models.generator.store import BaseModel
from anialign.video import write_video


class RegisteredGenerator(PythonModel):
    def load_context(self, context: Any) -> None:
        self.adapter = Path(context.artifacts["adapter"])
        self.sampler = Sampler(**context.model_config)

    @cached_property
    def generator(self) -> Any:
        from anialign.models.generator.adapter import use_adapter

        base = BaseModel(self.sampler.model)
        if base.digest != read_manifest(self.adapter, "adapter")["base"]["digest"]:
            raise UserError(f"{base.folder}: these are not the weights that the adapter was trained on. Restore them.")
        use_adapter(base.generator, self.adapter)
        return base.generator

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = pd.DataFrame(model_input).reindex(columns=["image", "prompt", "seed", "out"])
        return pd.DataFrame({"clip": [str(self._make(*row)) for row in rows.itertuples(index=False)]})

    def _make(self, image: str, prompt: str, seed: float, out: str) -> Path:
        if pd.isna(image) or pd.isna(prompt):
            raise UserError("Every row needs an `image` and a `prompt`.")
        start = fitted(read_image(Path(image)), self.generator.width, self.generator.height)
        seeds = [0 if pd.isna(seed) else int(seed)]
        latents = self.generator.sample(self.generator.encode(prompt, start), seeds, self.sampler)
        path = Path(tempfile.mkdtemp(prefix="anialign-"), "clip.mp4") if pd.isna(out) else Path(out)
        write_video(path, self.generator.decode(latents)[0], self.sampler.fps)
        return path


set_model(RegisteredGenerator())
