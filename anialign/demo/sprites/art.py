"""Reads the Duelyst sprite sheets, which docs/method.md describes."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from anialign.errors import UserError

Animations = dict[str, list[np.ndarray]]
"""One character's cels, by the game's name for the action. They are RGBA, and of one size."""


def read_characters(folder: Path) -> dict[str, Animations]:
    table, characters = folder / "animations.csv", dict[str, Animations]()
    if not table.is_file():
        raise UserError(f"{table}: no such file. docs/method.md describes the folder of sprites.")
    sheets: dict[str, np.ndarray] = {}
    for row in csv.DictReader(table.read_text().splitlines()):
        if row["sheet"] not in sheets:
            sheets[row["sheet"]] = np.asarray(Image.open(folder / row["sheet"]).convert("RGBA"))
        sheet, width, height = sheets[row["sheet"]], int(row["width"]), int(row["height"])
        corners = [tuple(map(int, corner.split(":"))) for corner in row["frames"].split()]
        cels = [sheet[y : y + height, x : x + width] for x, y in corners]
        characters.setdefault(row["character"], {})[row["action"]] = cels
    return characters
