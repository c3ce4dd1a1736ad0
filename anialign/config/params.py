"""This module reads settings as people write them: `params.yaml`, a settings file, and `--set`."""

import io
from collections.abc import Mapping, MutableMapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from anialign.config.credentials import SECRET_SETTING
from anialign.config.settings import Roles, Settings, declared, merge
from anialign.errors import UserError
from anialign.io.files import write_text

PATHS = {
    "file",
    "model",
    "low_noise_model",
    "pipeline",
    "vae",
    "text_encoder",
    "start_adapter",
    "network",
    "media",
    "instruction",
    *Roles.model_fields,
}
BUNDLED = {"paper": Path(__file__).with_name("paper.yaml")}


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Return `--set` assignments as nested changes: `finetune.beta=300` becomes {"finetune": {"beta": 300}}."""
    changes: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        is_secret = bool(SECRET_SETTING.search(assignment))
        place = f"--set {SECRET_SETTING.split(key)[0]}…" if is_secret else f"--set {assignment}"
        if not equals:
            raise UserError(f"{place}: write KEY=VALUE, as in --set finetune.beta=300.")
        value = _parse_yaml(text, place, YAML(typ="safe"), is_secret)
        for name in reversed(key.strip().split(".")):
            value = {name: value}
        merge(changes, value)
    return changes


def read_settings(path: Path) -> Settings:
    return Settings().changed(_document(path, YAML(typ="safe")), path.name)


def read_edited_settings(path: Path) -> Settings:
    """Read a file that an editor may be saving just now. An empty one is refused, and not taken for the defaults."""
    if not (document := _document(path, YAML(typ="safe"))):
        raise UserError(f"{path.name} is empty.")
    return Settings().changed(document, path.name)


def read_changes(name: str) -> MutableMapping[str, Any]:
    """Return the settings that a bundled file, or the user's own, names."""
    path = BUNDLED.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"--settings {name}: no such file, and not one of {', '.join(BUNDLED)}.")
    return _document(path, YAML(typ="safe"))


def anchored(changes: Any, origin: Path, home: Path, name: str = "") -> Any:
    """Return the changes with paths given from `origin` rewritten for the workspace `home`, where stages run."""
    if isinstance(changes, Mapping):
        return {key: anchored(value, origin, home, key) for key, value in changes.items()}
    if isinstance(changes, list):
        return [anchored(value, origin, home, name) for value in changes]
    if name not in PATHS or not isinstance(changes, str) or not changes or not (origin / changes).exists():
        return changes
    path = (origin / changes).absolute()
    return str(path.relative_to(home.absolute()) if path.is_relative_to(home.absolute() / "data") else path)


def values(settings: Settings) -> dict[str, Any]:
    """Return each setting's value under its dotted name. A list or a table is one value."""
    nested = settings.model_dump()
    return {name: reduce(getitem, name.split("."), nested) for name, _ in declared()}


def differences(old: Settings, new: Settings) -> dict[str, Any]:
    """Return the values of `new` that differ from those of `old`, under their dotted names."""
    before = values(old)
    return {name: value for name, value in values(new).items() if value != before[name]}


def with_values(settings: Settings, changes: Mapping[str, Any], place: str) -> Settings:
    """Return the settings with the named values replaced whole. `Settings.changed` would only add to a table."""
    document = settings.model_dump()
    _assign(document, changes)
    return Settings().changed(document, place)


def settings_text(path: Path, settings: Settings) -> str:
    """Return the file's text with every setting in it, since DVC tracks only what it holds. Comments are kept."""
    yaml, text = YAML(), io.StringIO()
    document = _document(path, yaml) if path.exists() else {}
    if not _assign(document, values(settings)):
        return path.read_bytes().decode()
    yaml.dump(document, text)
    return text.getvalue()


def write_settings(path: Path, settings: Settings) -> None:
    """Write every setting to the file, unless it holds them already."""
    text = settings_text(path, settings)
    if not path.exists() or path.read_bytes() != text.encode():
        write_text(path, text)


def _assign(document: MutableMapping[str, Any], changes: Mapping[str, Any]) -> bool:
    """Set each dotted name in the nested document, and return whether that changed it."""
    changed = False
    for name, value in changes.items():
        *sections, key = name.split(".")
        section = document
        for part in sections:
            if not isinstance(section.get(part), MutableMapping):
                section[part] = {}
            section = section[part]
        if key not in section or section[key] != value:
            section[key], changed = value, True
    return changed


def _document(path: Path, yaml: YAML) -> MutableMapping[str, Any]:
    try:
        document = _parse_yaml(path.read_bytes(), path.name, yaml) or {}
    except OSError as error:
        raise UserError(f"{path}: it cannot be read ({error.strerror}). Put it back, and try again.") from error
    if not isinstance(document, MutableMapping):
        raise UserError(f"{path.name}: expected settings, as in `seed: 0`.")
    return document


def _parse_yaml(text: str | bytes, place: str, yaml: YAML, is_secret: bool = False) -> Any:
    try:
        return yaml.load(text)
    except YAMLError as error:
        # The parser's message quotes the text.
        if is_secret or SECRET_SETTING.search(text if isinstance(text, str) else text.decode(errors="replace")):
            line = f", at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
            raise UserError(f"{place}: not valid YAML{line}. It is not shown, since it may hold a key.") from None
        raise UserError(f"{place}: not valid YAML. {error}") from error
