"""A record holds the split that every row has had, which keeps the row there when the tables change.

`validate` writes it into its output. Once the data changes, the record is copied into `data/`, so that the data alone
gives the same splits anywhere.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from anialign import workspace
from anialign.data.splits import SPLITS, Placement
from anialign.errors import UserError
from anialign.io.files import write_json

FORMAT = 1
Read = Callable[[Path], bytes | None]
"""A reader gives the content of a file of the last dataset, or None where there is no such file."""


@dataclass(frozen=True)
class SplitRecord:
    shares: dict[str, float]
    """These are the `split` settings. Under other shares, the sources are split afresh."""
    placements: dict[str, Placement]

    def write(self, path: Path) -> None:
        keys: dict[Placement, list[str]] = {}
        for key, placement in sorted(self.placements.items()):
            keys.setdefault(placement, []).append(key)
        listed = [{**placement._asdict(), "keys": placed} for placement, placed in keys.items()]
        write_json(path, {"format": FORMAT, "shares": self.shares, "placements": listed})


def read_if_there(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def split_records(read: Read = read_if_there) -> list[SplitRecord]:
    """Return the record in `data/` and then the last dataset's, as far as they exist."""
    found = _parsed(workspace.SPLIT_RECORD, read_if_there), _parsed(workspace.DATASET_SPLITS, read) or _implied(read)
    return list(filter(None, found))


def combined(records: list[SplitRecord], shares: dict[str, float]) -> SplitRecord:
    """Return all that was recorded under these shares. A later record overrules an earlier one."""
    fitting = (record.placements for record in records if record.shares == shares)
    return SplitRecord(shares, {key: placement for placements in fitting for key, placement in placements.items()})


def _parsed(path: Path, read: Read) -> SplitRecord | None:
    if (content := read(path)) is None:
        return None
    try:
        record = json.loads(content)
        if record["format"] > FORMAT:
            raise UserError(f"{path}: format {record['format']} is newer than format {FORMAT}. Upgrade anialign.")
        placed = {
            key: Placement(entry["split"], entry["stated"]) for entry in record["placements"] for key in entry["keys"]
        }
        return SplitRecord(record["shares"], placed)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path}: it is damaged ({error!r}). Put it back with `dvc checkout {path}`.") from error


def _implied(read: Read) -> SplitRecord | None:
    """Return what a dataset with no record of its own shows through its clips and prompts."""
    lock = YAML(typ="safe").load(workspace.LOCK) if workspace.LOCK.exists() else None
    if not (stage := (lock or {}).get("stages", {}).get("validate")):
        return None
    names = "clips.json", *(f"prompts/{split}.json" for split in SPLITS)
    rows = [row for name in names for row in json.loads(read(workspace.DATASET / name) or "[]")]
    contents = ((row.get(key), row["split"]) for row in rows for key in ("content", "image_content"))
    placed = {content: Placement(split, None) for content, split in contents if content}
    return SplitRecord(stage["params"][workspace.PARAMS.name]["split"], placed) if placed else None
