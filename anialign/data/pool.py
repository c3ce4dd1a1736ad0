"""The pool holds the clips that are there to be rated."""

from pathlib import Path

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.checks import check_table
from anialign.data.table import ABOUT_A_CLIP, Table, read_table, refuse_problems
from anialign.errors import UserError


def clips_to_rate(settings: Settings) -> list[dict[str, str]]:
    """Return the clips of `clips.csv`, and those that others have rated. Paths start from `data/`."""
    found: dict[Path, dict[str, str]] = {}
    for path in (path for path in (workspace.CLIPS, workspace.RATINGS) if path.exists()):
        table = read_table(path, "clip", settings.tables)
        for row in table.rows[["clip", *ABOUT_A_CLIP]].drop_duplicates("clip").to_dict("records"):
            found.setdefault(table.locate(row["clip"]), row)
    return list(found.values())


def clips_table(path: Path, generator: str | None, settings: Settings) -> Table:
    table = read_table(path, "clip", settings.tables)
    if generator:
        table.rows["generator"], table.columns = generator, [*table.columns, "generator"]
    if (table.rows["generator"] == "").any():
        raise UserError(f"{path}: say which generator made these clips, with --generator NAME.")
    refuse_problems(check_table("clips", table, settings))
    return table
