"""MLflow's model registry: its versions, their files, and which of them is the champion."""

import os
from pathlib import Path
from typing import Any

from anialign.errors import UserError

REWARD_NAME, GENERATOR_NAME, ALIAS = "anime-reward", "anime-generator", "champion"


def is_uri(reference: object) -> bool:
    return str(reference).startswith(("models:/", "runs:/"))


class Registered:
    """One registered model. A decision made by hand outranks the gate's."""

    def __init__(self, name: str) -> None:
        from mlflow import MlflowClient

        _require_registry(name)
        self.name, self.client = name, MlflowClient()

    def versions(self) -> list[Any]:
        found = self.client.search_model_versions(f"name = '{self.name}'")
        # A search leaves the aliases out.
        return [self.client.get_model_version(self.name, str(n)) for n in sorted(int(each.version) for each in found)]

    def version(self, number: str) -> Any:
        versions = {str(each.version): each for each in self.versions()}
        if number not in versions:
            raise UserError(f"{self.name} has no version {number}. It has: {', '.join(versions) or 'none'}.")
        return versions[number]

    def champion(self) -> Any:
        """None if there is none."""
        return next((each for each in self.versions() if ALIAS in each.aliases), None)

    def tag(self, number: str, **tags: str) -> None:
        for name, value in tags.items():
            self.client.set_model_version_tag(self.name, number, name, value)

    def judge(self, number: str, passed: bool) -> bool:
        """Applies the gate's verdict, and returns whether the version is now the champion."""
        version = self.version(number)
        if "by_hand" not in version.tags:
            if passed:
                self._crown(number)
            elif ALIAS in version.aliases:
                self._depose(version)
        return ALIAS in self.version(number).aliases

    def approve(self, number: str) -> None:
        self._crown(str(self.version(number).version))
        self.tag(number, by_hand="approved")

    def roll_back(self) -> None:
        if not (champion := self.champion()):
            raise UserError(f"{self.name} has no {ALIAS} to roll back.")
        self.tag(str(champion.version), by_hand="rolled back")
        self._depose(champion)

    def _crown(self, number: str) -> None:
        if (before := self.champion()) and str(before.version) != number:
            self.tag(number, replaced=str(before.version))
        self.client.set_registered_model_alias(self.name, ALIAS, number)

    def _depose(self, champion: Any) -> None:
        """The alias goes back along the line of champions, past any that has been rolled back or deleted."""
        versions = {str(each.version): each for each in self.versions() if each.version != champion.version}
        before = versions.pop(champion.tags.get("replaced"), None)
        while before and before.tags.get("by_hand") == "rolled back":
            before = versions.pop(before.tags.get("replaced"), None)
        if before:
            self.client.set_registered_model_alias(self.name, ALIAS, str(before.version))
        else:
            self.client.delete_registered_model_alias(self.name, ALIAS)


def _require_registry(wanted: str) -> None:
    """Asked for a database that is not there, MLflow would make an empty one."""
    from mlflow import is_tracking_uri_set

    if not (os.environ.get("MLFLOW_TRACKING_URI") or is_tracking_uri_set() or Path("mlflow.db").exists()):
        raise UserError(f"{wanted}: there is no registry here. Run in the workspace, or set MLFLOW_TRACKING_URI.")


def registered_folder(uri: str, kind: str) -> Path:
    """The `reward` or `adapter` folder inside a registered model. None of the model's code is run."""
    from mlflow.artifacts import download_artifacts
    from mlflow.exceptions import MlflowException

    _require_registry(uri)
    try:
        model = Path(download_artifacts(uri))
    except MlflowException as error:
        raise UserError(f"{uri}: {error.message}") from error
    for manifest in model.glob(f"artifacts/*/{kind}.json"):
        return manifest.parent
    raise UserError(
        f"{uri}: it holds no {kind}. Name a version of {REWARD_NAME if kind == 'reward' else GENERATOR_NAME}."
    )
