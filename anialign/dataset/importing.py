"""Copies a checked table and its media into a workspace's `data/`."""

import os
import shutil
from pathlib import Path

from anialign.dataset.table import KNOWN_COLUMNS, MEDIA_COLUMNS, Table
from anialign.files import digest, written_whole


def copy_table(table: Table, destination: Path) -> None:
    """Writes `destination` as a clean CSV whose paths lead into `media/` beside it."""
    rows = table.rows.copy()
    for column in MEDIA_COLUMNS:
        if f"{column}_digest" in rows:
            contents = dict(zip(rows[column], rows[f"{column}_digest"], strict=True))
            copies = {cell: cell and _copy(table, cell, content, destination) for cell, content in contents.items()}
            rows[column] = rows[column].map(copies)
    with written_whole(destination) as partial:
        rows[[name for name in table.columns if name in KNOWN_COLUMNS]].to_csv(partial, index=False)


def _copy(table: Table, cell: str, content: str, destination: Path) -> str:
    original = table.locate(cell)
    # Files of one name in different folders stay apart, even when their bytes are the same.
    mark = digest(content, os.path.relpath(original, table.path.parent))[:8]
    name = f"media/{original.stem[:60]}-{mark}{original.suffix}"
    with written_whole(destination.parent / name) as partial:
        shutil.copyfile(original, partial)
    return name
