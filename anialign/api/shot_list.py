"""The table that `anialign generate` takes, and the list of its clips that it leaves beside them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from anialign.config.settings import TablesSettings
from anialign.data.checks import check_start_images
from anialign.data.columns import KEY_FRAMES, column_name, number
from anialign.data.table import Table, read_prompts, refuse_problems, write_csv
from anialign.errors import UserError
from anialign.io.images import read_image
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling.best_of import Order
from anialign.models.sampling.store import Condition

CLIP_LIST = "clips.csv"
NUMBERS = {"seed": "a whole number", "strength": "a number", "best_of": "a whole number from 1 up"}


@dataclass(frozen=True)
class Shot:
    order: Order
    file: Path


def read_shots(
    path: Path, usual: Order, folder: Path, generator: GeneratorSpec, settings: TablesSettings
) -> list[Shot]:
    """Read the table, and refuse all its bad rows at once. `usual` has the values for empty cells."""
    own = dict.fromkeys((*NUMBERS, "out"), "")
    # Mapped to nothing, these columns are set aside without a note.
    table = read_prompts(path, settings.model_copy(update={"columns": own | settings.columns}))
    check_start_images(table)
    others = table.others.rename(columns=column_name)
    cells = table.rows.assign(**{name: others.get(name, "") for name in own})
    shots, readable = [], set[Path]()
    for place, (line, row) in enumerate(cells.iterrows(), 1):
        try:
            order = _order(row, usual, table)
            condition = order.condition
            generator.check_frames(condition.prompt, condition.image, condition.last_image)
            for image in {*filter(None, (condition.image, condition.last_image))} - readable:
                read_image(image)
                readable.add(image)
        except UserError as error:
            table.complain(line, str(error))
            continue
        name = f"{place:04}-{condition.image.stem}.mp4" if condition.image else f"{place:04}.mp4"
        shots.append(Shot(order, folder / (row["out"] or name)))
    refuse_problems(table)
    return shots


def write_clip_list(folder: Path, shots: Sequence[Shot], saved: pd.DataFrame) -> None:
    """Write a table that `anialign score` and `anialign compare` read. `saved` is what `Generator.save` returned."""

    def cell(file: Path | None) -> str:
        return file.resolve().relative_to(folder.resolve(), walk_up=True).as_posix() if file else ""

    rows = [
        {"clip": cell(shot.file), "prompt": shot.order.condition.prompt}
        | {name: cell(getattr(shot.order.condition, name)) for name in KEY_FRAMES}
        | {"strength": shot.order.strength}
        for shot in shots
    ]
    write_csv(folder / CLIP_LIST, pd.DataFrame(rows).join(saved[["seed", "reward"]]))


def _order(row: pd.Series, usual: Order, table: Table) -> Order:
    if not (prompt := row["prompt"] or usual.condition.prompt):
        raise UserError("prompt is empty.")
    first, last = (table.locate(row[name]) if row[name] else getattr(usual.condition, name) for name in KEY_FRAMES)
    numbers: dict[str, Any] = {name: _number(name, row[name]) for name in NUMBERS if row[name]}
    return replace(usual, condition=Condition(prompt, first, last), **numbers)


def _number(name: str, cell: str) -> float:
    with suppress(ValueError, TypeError):
        # Not through a float, which would round a long seed.
        value = number(cell) if name == "strength" else int(cell)
        if value is not None and math.isfinite(value) and (name != "best_of" or value > 0):
            return value
    raise UserError(f"{name} is {cell!r}, and must be {NUMBERS[name]}.")
