"""`anime-reward`: takes a table of `clip` and, optionally, `prompt`, `image` and `last_image`; gives the scores table.

Every registered version holds a copy of this file, so it calls only anialign's public names.
"""

from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from anialign import Reward


class RegisteredReward(PythonModel):
    def load_context(self, context: Any) -> None:
        self.reward = Reward.load(context.artifacts["reward"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = pd.DataFrame(model_input)
        return self.reward.score(rows["clip"], rows.get("prompt"), rows.get("image"), rows.get("last_image"))


set_model(RegisteredReward())
