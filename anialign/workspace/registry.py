"""MLflow's model registry: its versions, their files, and which of them is the champion."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from anialign.errors import RunError, UserError
from anialign.workspace import PACKAGE

REWARD_NAME, GENERATOR_NAME, ALIAS = "anime-reward", "anime-generator", "champion"
MODEL_FILES = {
    name: PACKAGE / "tasks/register" / file
    for name, file in ((REWARD_NAME, "reward_model.py"), (GENERATOR_NAME, "generator_model.py"))
}
"""The code that MLflow runs when it loads a version."""
CODE_TAG = {"model_code": "2"}
"""Marks a version whose code calls only the public API."""
BY_HAND, ROLLED_BACK, SET_ASIDE = "by_hand", "rolled back", "set aside"
# A tag of the registered model. An alias that is found anywhere else has been moved by hand, in MLflow.
LEFT_ON = "champion_left_on"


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
        return [self.client.get_model_version(self.name, str(n)) for n in sorted(int(other.version) for other in found)]

    def version(self, number: str) -> Any:
        versions = {str(other.version): other for other in self.versions()}
        if number not in versions:
            raise UserError(f"{self.name} has no version {number}. It has: {', '.join(versions) or 'none'}.")
        return versions[number]

    def champion(self) -> Any:
        """Return the version that has the alias, or None."""
        models = self.client.search_registered_models(f"name = '{self.name}'")
        number = models and self.client.get_registered_model(self.name).aliases.get(ALIAS)
        return self.client.get_model_version(self.name, str(number)) if number else None

    def tag(self, number: str, **tags: str) -> None:
        for name, value in tags.items():
            self.client.set_model_version_tag(self.name, number, name, value)

    def judge(self, number: str, objections: Sequence[str], may_depose: bool = True) -> str | None:
        """Record the gate's verdict and act on it. Return why the version is not the champion, or None if it is.

        With `may_depose`, a champion that fails hands the alias back to the one before it.
        """
        self._notice_moves_by_hand()
        version, champion = self.version(number), self.champion()
        why = "; ".join(objections) or None
        if ALIAS not in version.aliases:
            if not (why := why or self._obstacle(version, champion)):
                self._crown(number)
        elif objections and may_depose and BY_HAND not in version.tags:
            self._move_alias(self._predecessor(version, simulated_too=is_simulated(version)))
        else:
            why = None
        self.tag(number, gate="failed: " + "; ".join(objections) if objections else "passed")
        return why

    def approve(self, number: str) -> None:
        self._notice_moves_by_hand()
        self.version(number)
        self._record_choice(number, _number(self.champion()))
        self._move_alias(number)

    def roll_back(self) -> None:
        self._notice_moves_by_hand()
        if not (champion := self.champion()):
            raise UserError(f"{self.name} has no {ALIAS} to roll back.")
        self.tag(_number(champion), by_hand=ROLLED_BACK)
        if before := self._predecessor(champion, simulated_too=True):
            self.tag(before, by_hand="restored")
        self._move_alias(before)

    def _obstacle(self, version: Any, champion: Any) -> str | None:
        """Return what keeps the alias from a version that has passed the gate."""
        if version.tags.get(BY_HAND) in (ROLLED_BACK, SET_ASIDE):
            return f"it was {version.tags[BY_HAND]} by hand"
        # Nobody can have decided against a version that the gate now sees for the first time.
        if champion and BY_HAND in champion.tags and "gate" in version.tags:
            return f"version {champion.version} was chosen by hand"
        if is_simulated(version):
            rated = (other for other in self.versions() if other.tags.get("ratings") == "people")
            if (real := champion or next(rated, None)) and not is_simulated(real):
                return f"its ratings are simulated, and those of version {real.version} are not"
        return None

    def _notice_moves_by_hand(self) -> None:
        versions, now = {_number(other): other for other in self.versions()}, _number(self.champion())
        if not versions:
            return
        # Without the tag, the alias counts as ours unless it is on a version that no gate has passed.
        ours = not now or versions[now].tags.get("gate") == "passed" or BY_HAND in versions[now].tags
        left_on = self.client.get_registered_model(self.name).tags.get(LEFT_ON, now if ours else "")
        if left_on != now:
            before = left_on if left_on in versions else ""
            if now:
                self._record_choice(now, before)
            elif before:
                self.tag(before, by_hand=ROLLED_BACK)
        self.client.set_registered_model_tag(self.name, LEFT_ON, now)

    def _record_choice(self, chosen: str, before: str) -> None:
        self.tag(chosen, by_hand="approved")
        if before and before != chosen:
            self.tag(chosen, replaced=before)
            self.tag(before, by_hand=SET_ASIDE)

    def _crown(self, number: str) -> None:
        if before := self.champion():
            self.tag(number, replaced=_number(before))
        self._move_alias(number)

    def _predecessor(self, champion: Any, simulated_too: bool) -> str:
        """Return the champion before this one, past any that has been rolled back. Empty if there is none."""
        versions = {_number(other): other for other in self.versions() if other.version != champion.version}
        before = versions.pop(champion.tags.get("replaced"), None)
        while before and (before.tags.get(BY_HAND) == ROLLED_BACK or (is_simulated(before) and not simulated_too)):
            before = versions.pop(before.tags.get("replaced"), None)
        return _number(before)

    def _move_alias(self, number: str) -> None:
        """Give a version the alias. An empty `number` leaves no champion."""
        if (before := self.champion()) and " is promoted:" in (before.description or ""):
            # Release 0.1 wrote the alias into the description, where it would now be untrue.
            reworded = before.description.replace(" is promoted:", " passes the gate:")
            self.client.update_model_version(self.name, _number(before), reworded)
        if number:
            self.client.set_registered_model_alias(self.name, ALIAS, number)
        else:
            self.client.delete_registered_model_alias(self.name, ALIAS)
        self.client.set_registered_model_tag(self.name, LEFT_ON, number)


def champions_in_file(database: Path) -> dict[str, tuple[int, dict[str, str]]]:
    """Return each model's champion, as its number and tags, from MLflow's SQLite file.

    MLflow's client takes two seconds to start, and this a millisecond.
    """
    if not database.exists():
        return {}
    query = (
        "SELECT name, version, key, value FROM registered_model_aliases "
        "JOIN model_version_tags USING (name, version) WHERE alias = ?"
    )
    champions: dict[str, tuple[int, dict[str, str]]] = {}
    try:
        with closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            for name, number, tag, value in connection.execute(query, [ALIAS]):
                champions.setdefault(name, (int(number), {}))[1][tag] = value
    except sqlite3.DatabaseError as error:
        raise RunError(f"{database} cannot be read: {error}.") from error
    return champions


def _number(version: Any) -> str:
    return str(version.version) if version else ""


def is_simulated(version: Any) -> bool:
    return version.tags.get("ratings") == "simulated"


def _require_registry(wanted: str) -> None:
    """Refuse where there is no registry. Asked for a database that is not there, MLflow would make an empty one."""
    from mlflow import is_tracking_uri_set

    if not (os.environ.get("MLFLOW_TRACKING_URI") or is_tracking_uri_set() or Path("mlflow.db").exists()):
        raise UserError(f"{wanted}: there is no registry here. Run in the workspace, or set MLFLOW_TRACKING_URI.")


def registered_folder(uri: str, kind: str) -> Path:
    """Return the `reward` or `adapter` folder inside a registered model. None of the model's code is run."""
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
