"""Gives registered versions the present model code. The first release's imported modules that are no longer there."""

import os
import shutil
import tempfile
from pathlib import Path

from anialign.tasks.runtime.delivery import reaching_mlflow
from anialign.workspace.registry import CODE_TAG, GENERATOR_NAME, MODEL_FILES, REWARD_NAME, Registered

FIRST_FILES = {REWARD_NAME: "reward.py", GENERATOR_NAME: "generator.py"}


def upgrade_registered_models() -> int:
    """Replace the one file of code in each earlier version, and return their number. Nothing else in them changes."""
    if "MLFLOW_TRACKING_URI" not in os.environ and not Path("mlflow.db").exists():
        return 0
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    count = 0
    with reaching_mlflow() as client, tempfile.TemporaryDirectory() as folder:
        for name, file in FIRST_FILES.items():
            model, code = Registered(name), shutil.copyfile(MODEL_FILES[name], Path(folder, file))
            for version in model.versions():
                if CODE_TAG.items() <= version.tags.items():
                    continue
                files = get_artifact_repository(client.get_model_version_download_uri(name, version.version))
                # Someone may have registered a model of their own under our name.
                if "content" in version.tags and file in (entry.path for entry in files.list_artifacts("")):
                    files.log_artifact(str(code))
                    model.tag(str(version.version), **CODE_TAG)
                    count += 1
    return count
