"""Reading from MLflow's model registry."""

import os
from pathlib import Path

from anialign.errors import UserError

REWARD_NAME, GENERATOR_NAME, ALIAS = "anime-reward", "anime-generator", "champion"


def is_uri(reference: object) -> bool:
    return str(reference).startswith(("models:/", "runs:/"))


def registered_folder(uri: str, kind: str) -> Path:
    """The `reward` or `adapter` folder inside a registered model. None of the model's code is run."""
    from mlflow import is_tracking_uri_set
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    # Asked for a database that is not there, MLflow would make an empty one.
    if not (os.environ.get("MLFLOW_TRACKING_URI") or is_tracking_uri_set() or Path("mlflow.db").exists()):
        raise UserError(f"{uri}: there is no registry here. Run in the workspace, or set MLFLOW_TRACKING_URI.")
    try:
        model = Path(download_artifacts(uri))
    except MlflowException as error:
        raise UserError(f"{uri}: {error.message}") from error
    for manifest in model.glob(f"artifacts/*/{kind}.json"):
        return manifest.parent
    raise UserError(
        f"{uri}: it holds no {kind}. Name a version of {REWARD_NAME if kind == 'reward' else GENERATOR_NAME}."
    )
