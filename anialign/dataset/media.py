"""Checks that the files named in a table exist and decode."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from anialign.cache import Arrays, cached
from anialign.dataset.table import Table
from anialign.errors import BadMedia
from anialign.files import file_digest
from anialign.images import read_image
from anialign.video import Video

WORKERS = 4


def inspect_media(table: Table, column: str) -> dict[str, list[str]]:
    """For each row: its file's content digest as `<column>_digest`, or why it is unusable as `<column>_fault`."""
    cells = [cell for cell in table.rows[column].unique() if cell]
    with ThreadPoolExecutor(WORKERS) as pool:
        found = dict(zip(cells, pool.map(lambda cell: _inspect(table.locate(cell), column), cells), strict=True))
    results = [found.get(cell, ("", "")) for cell in table.rows[column]]
    return {f"{column}_digest": [name for name, _ in results], f"{column}_fault": [fault for _, fault in results]}


def _inspect(path: Path, column: str) -> tuple[str, str]:
    def decode() -> Arrays:
        if column == "image":
            read_image(path)
        else:
            # A damaged file may fail only at its last frame.
            for _ in Video(path).frames():
                pass
        return {}

    try:
        content = file_digest(path)
        cached("decodable-images" if column == "image" else "decodable-clips", content, decode)
    except BadMedia as error:
        return "", str(error)
    except OSError as error:
        if error.filename != str(path):
            raise
        return "", f"{path}: {error.strerror.lower() if error.strerror else error}."
    return content, ""
