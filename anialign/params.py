"""Settings as people write them: `params.yaml`, a settings file, and `--set`."""

import io
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from anialign.errors import UserError
from anialign.files import write_text
from anialign.settings import Roles, Settings, merge

PATHS = {
    "file",
    "model",
    "low_noise_model",
    "pipeline",
    "start_adapter",
    "network",
    "media",
    "instruction",
    *Roles.model_fields,
}
BUNDLED = {"paper": Path(__file__).with_name("paper.yaml")}


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`finetune.beta=300` becomes {"finetune": {"beta": 300}}."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment}: write KEY=VALUE, as in --set finetune.beta=300.")
        value = _parse_yaml(text, f"--set {assignment}", YAML(typ="safe"))
        for name in reversed(key.strip().split(".")):
            value = {name: value}
        merge(changes, value)
    return changes


def read_settings(path: Path) -> Settings:
    return Settings().changed(_document(path, YAML(typ="safe")), path.name)


def read_changes(name: str) -> MutableMapping[str, Any]:
    """The settings that a bundled file, or the user's own, names."""
    path = BUNDLED.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"--settings {name}: no such file, and not one of {', '.join(BUNDLED)}.")
    return _document(path, YAML(typ="safe"))


def anchored(changes: Any, origin: Path, home: Path, name: str = "") -> Any:
    """Stages run in the workspace `home`, so paths that were named from `origin` are rewritten to hold there."""
    if isinstance(changes, Mapping):
        return {key: anchored(value, origin, home, key) for key, value in changes.items()}
    if isinstance(changes, list):
        return [anchored(value, origin, home, name) for value in changes]
    if name not in PATHS or not isinstance(changes, str) or not changes or not (origin / changes).exists():
        return changes
    path = (origin / changes).absolute()
    return str(path.relative_to(home.absolute()) if path.is_relative_to(home.absolute() / "data") else path)


def write_settings(path: Path, settings: Settings) -> None:
    """Writes every setting, since DVC tracks only what the file holds. Comments in the file are kept."""
    yaml, text = YAML(), io.StringIO()
    document = _document(path, yaml) if path.exists() else {}
    merge(document, settings.model_dump())
    yaml.dump(document, text)
    write_text(path, text.getvalue())


def _document(path: Path, yaml: YAML) -> MutableMapping[str, Any]:
    document = _parse_yaml(path.read_bytes(), path.name, yaml) or {}
    if not isinstance(document, MutableMapping):
        raise UserError(f"{path.name}: expected settings, as in `seed: 0`.")
    return document


def _parse_yaml(text: str | bytes, place: str, yaml: YAML) -> Any:
    try:
        return yaml.load(text)
    except YAMLError as error:
        raise UserError(f"{place}: not valid YAML. {error}") from error
