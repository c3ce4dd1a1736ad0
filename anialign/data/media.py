"""This module checks that the files named in a table exist and decode. An untouched file is not read again."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from anialign.data.columns import KEY_FRAMES
from anialign.data.duplicates import clip_signature, image_signature
from anialign.data.table import Table
from anialign.errors import BadMedia
from anialign.io.cache import Arrays, cached
from anialign.io.files import digest
from anialign.io.images import read_image
from anialign.io.progress import track
from anialign.io.video import READER_DIGEST, clip_digest, without_bars

AT_A_TIME = 16


def inspect_media(table: Table, column: str) -> dict[str, list[str]]:
    """Return two columns: `<column>_digest` has each file's digest, and `<column>_fault` why it is unusable."""
    cells = [cell for cell in table.rows[column].unique() if cell]

    def inspect(first: int) -> list[tuple[str, str]]:
        return [_inspect(table.locate(cell), column in KEY_FRAMES) for cell in cells[first : first + AT_A_TIME]]

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        inspected = (result for part in pool.map(inspect, range(0, len(cells), AT_A_TIME)) for result in part)
        found = dict(zip(track(cells, "Checking files"), inspected, strict=True))
    results = [found.get(cell, ("", "")) for cell in table.rows[column]]
    return {f"{column}_digest": [name for name, _ in results], f"{column}_fault": [fault for _, fault in results]}


def signature(path: Path, content: str, is_image: bool) -> np.ndarray:
    def decode() -> Arrays:
        # A clip is read to its end: a damaged one may fail only at its last frame.
        return {"signature": image_signature(read_image(path)) if is_image else clip_signature(without_bars(path)[0])}

    return cached("image-signatures" if is_image else "clip-signatures", digest(READER_DIGEST, content), decode)[
        "signature"
    ]


def _inspect(path: Path, is_image: bool) -> tuple[str, str]:
    try:
        if is_image and path.is_dir():
            raise BadMedia(f"{path}: it is a folder. Name a picture.")
        content = clip_digest(path)
        signature(path, content, is_image)
    except BadMedia as error:
        return "", str(error)
    return content, ""
