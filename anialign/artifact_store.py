"""MLflow's `workspace:` scheme, for files that lie beside its database.

MLflow's own `file:` paths are absolute, so a registry's models would stop loading when their workspace moved.
"""

import os
from pathlib import Path
from urllib.parse import unquote

from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

SCHEME = "workspace:/"
SQLITE = "sqlite:///"


class WorkspaceArtifacts(LocalArtifactRepository):
    def __init__(self, artifact_uri: str, tracking_uri: str | None = None, registry_uri: str | None = None) -> None:
        from mlflow import get_registry_uri

        # The last is how `mlflow server` tells its workers of the database.
        known = tracking_uri, registry_uri, os.environ.get("_MLFLOW_SERVER_FILE_STORE"), get_registry_uri()
        database = next((uri for uri in known if uri and uri.startswith(SQLITE)), f"{SQLITE}mlflow.db")
        folder = Path(unquote(database.removeprefix(SQLITE))).absolute().parent / artifact_uri.removeprefix(
            SCHEME
        ).lstrip("/")
        super().__init__(folder.as_uri(), tracking_uri, registry_uri)
