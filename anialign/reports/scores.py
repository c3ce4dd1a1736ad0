"""These functions print the scores table in a terminal, and write it to a file."""

from pathlib import Path

import pandas as pd

from anialign.io.files import write_text
from anialign.io.progress import say
from anialign.models.rewards.anime.model import NO_IMAGE, NO_PROMPT

SIZES = ("frames", "width", "height")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def score_columns(table: pd.DataFrame) -> list[str]:
    """Return the names of the dimensions and of any plug-ins."""
    return [name for name in table if name not in ("clip", "reward", *SIZES, "error", "notes")]


def print_ranking(table: pd.DataFrame) -> None:
    columns = ["reward", *score_columns(table)]
    names = [column.removesuffix("_consistency") for column in columns]
    print("  ".join(name.rjust(6) for name in names) + "  clip")
    for row in table.sort_values("reward", ascending=False, kind="stable").to_dict("records"):
        cells = ["–" if pd.isna(row[column]) else f"{row[column]:.3f}" for column in columns]
        print(
            "  ".join(cell.rjust(max(len(name), 6)) for cell, name in zip(cells, names, strict=True)), "", row["clip"]
        )
    for note in (NO_PROMPT, NO_IMAGE):
        if count := table["notes"].str.contains(note, regex=False).sum():
            say(f"For {count} of {len(table)} clips {note}.")


def write_scores(table: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() == ".json":
        write_text(path, table.to_json(orient="records", indent=1, force_ascii=False) + "\n")
    else:
        # A spreadsheet would run a name such as =1+1.mp4. As a path, ./ before it changes nothing.
        safe = table.map(
            lambda cell: f"./{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
        )
        write_text(path, safe.astype(table.dtypes).to_csv(index=False, float_format="%.6f"))
