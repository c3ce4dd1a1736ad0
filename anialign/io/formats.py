"""A manifest is the versioned JSON file that says what a stored folder holds."""

import json
from pathlib import Path
from typing import Any

from anialign.errors import UserError
from anialign.io.files import digest, read_json, write_json

VERSIONS = {"reward": 2, "adapter": 2, "candidates": 1, "answers": 2, "workspace": 2}


def write_manifest(folder: Path, kind: str, content: dict[str, Any]) -> None:
    write_json(folder / f"{kind}.json", {"format": VERSIONS[kind], **content})


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    path = folder / f"{kind}.json"
    if not path.is_file():
        raise UserError(f"{folder}: there is no {path.name} in it, so it is not an anialign {kind} folder.")
    try:
        manifest = read_json(path)
        version = manifest.pop("format")
    except (json.JSONDecodeError, KeyError) as error:
        raise UserError(f"{path}: not an anialign {kind} manifest, or damaged ({error!r}).") from error
    refuse_newer(path, kind, version)
    return _adapter_from_1(manifest) if (kind, version) == ("adapter", 1) else manifest


def refuse_newer(path: Path, kind: str, version: int) -> None:
    if version > VERSIONS[kind]:
        raise UserError(f"{path}: {kind} format {version} is newer than format {VERSIONS[kind]}. Upgrade anialign.")


def _adapter_from_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a format 1 adapter manifest in the present form. Format 1 had neither the user's LoRAs nor rounds."""
    if manifest["empty_because"]:
        return manifest
    base = {
        "generator": {"model": manifest["base"]["model"]},
        "digest": manifest["base"]["digest"],
        "loras": digest([]),
    }
    return manifest | {"base": base, "round": 1}
