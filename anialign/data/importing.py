"""Importing adds checked tables and their media to a workspace's `data/`. Nothing there is changed or moved."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS
from anialign.config.settings import Settings
from anialign.data.checks import UNUSED, check_table, unit_values
from anialign.data.collection import FILES, Collection
from anialign.data.columns import KNOWN_COLUMNS, MEDIA_COLUMNS
from anialign.data.merging import merge_rows
from anialign.data.rollback import removed_on_failure, restored_on_failure
from anialign.data.spelling import composed
from anialign.data.split_record import SplitRecord
from anialign.data.table import Table, refuse_problems, write_csv
from anialign.errors import UserError
from anialign.io.files import atomic_write, digest
from anialign.io.video import clip_files


def add_tables(
    new: Mapping[str, Table],
    settings: Settings,
    records: list[SplitRecord] | None = None,
    commit: Callable[[], None] = lambda: None,
) -> list[str]:
    """Add the tables, which are given by kind, and return a line on each. Either all of it is added, or none.

    `commit` is the last step, and if it fails, the tables and files are taken out again.
    """
    before = Collection.of_workspace(settings, records)
    # Each old row's split is written down, where the user can see and change it.
    merged = {
        kind: _with_users_columns(table, rows)
        for (kind, table), rows in zip(before.tables, before.placed, strict=True)
        if table.path == FILES[kind]
    }
    report = []
    with removed_on_failure() as made:
        try:
            for kind, table in new.items():
                incoming = _moved_in(table, made).drop(columns=list(UNUSED[kind]), errors="ignore")
                if kind == "prompts":
                    # A table of clips serves as one of prompts.
                    incoming = incoming.drop(columns=["generator", "rater"], errors="ignore").drop_duplicates()
                merged[kind], summary = merge_rows(kind, merged.get(kind, pd.DataFrame()), incoming, table)
                report.append(f"{FILES[kind]}: {summary}")
            _check_together(merged, before)
        except UserError as error:
            raise UserError(f"Nothing was added. {error}") from error
        with restored_on_failure(*(FILES[kind] for kind in merged)):
            for kind, rows in merged.items():
                write_csv(FILES[kind], rows)
            commit()
    return report


def rescale(ratings: Table, given: Sequence[float], wanted: Sequence[float]) -> None:
    if given != wanted:
        for name in DIMENSIONS:
            values = wanted[0] + unit_values(ratings.rows, name, given) * (wanted[1] - wanted[0])
            ratings.rows.loc[values.index, name] = values.map("{:.6g}".format)


def copy_in(original: Path, name: str, made: list[Path] | None = None) -> str:
    """Copy a file or a folder of frames to `data/media/`, note it in `made`, and return its path from `data/`."""
    if not (target := workspace.MEDIA / name).exists():
        if made is not None:
            made.append(target)
        with atomic_write(target) as partial:
            if original.is_dir():
                partial.mkdir()
            for file in clip_files(original):
                shutil.copyfile(file, partial / file.relative_to(original))
    return target.relative_to(workspace.DATA).as_posix()


def _check_together(merged: Mapping[str, pd.DataFrame], before: Collection) -> None:
    checked = [(kind, table) for kind, table in before.tables if table.path == workspace.ANSWERS]
    try:
        for kind, rows in merged.items():
            table = Table.of(FILES[kind], rows.to_dict("records"), "row")
            checked.append((kind, check_table(kind, table, before.settings)))
        refuse_problems(*(table for _, table in checked))
        _ = Collection(before.settings, checked, records=before.records).placed
    except UserError as error:
        raise UserError(f"With the new rows after the old ones:\n{error}") from error


def _with_users_columns(table: Table, placed: pd.DataFrame) -> pd.DataFrame:
    """Return the placed rows under our columns, followed by any that the user keeps in `data/` for themselves."""
    extra = table.others.loc[placed.index]
    return pd.concat([placed[[name for name in KNOWN_COLUMNS if name in (*table.columns, "split")]], extra], axis=1)


def _moved_in(table: Table, made: list[Path]) -> pd.DataFrame:
    """Copy a table's media into `data/`, and return its rows with their new paths."""
    rows, home = table.rows.copy(), workspace.DATA.resolve()
    namesakes: dict[tuple[str, str], dict[Path, int]] = {}
    present = {composed(path.name): path.name for path in workspace.MEDIA.glob("*")}

    def inside(cell: str, content: str) -> str:
        original = table.locate(cell).resolve()
        if original.is_relative_to(home):
            return original.relative_to(home).as_posix()
        # One file has one name, whichever table brings it. A table's own namesakes stay apart, even with equal bytes.
        alike = namesakes.setdefault((content, composed(original.name)), {})
        mark = digest(content, alike.setdefault(original, len(alike)))[:8]
        stem, suffix = (original.name, "") if original.is_dir() else (original.stem, original.suffix)
        name = f"{composed(stem)[:60]}-{mark}{suffix}"
        # A name that is cut short is cut at another letter in each normal form.
        forms = (composed(f"{normalize(form, stem)[:60]}-{mark}{suffix}") for form in ("NFC", "NFD"))
        return copy_in(original, next((present[form] for form in forms if form in present), name), made)

    for column in (column for column in MEDIA_COLUMNS if f"{column}_digest" in rows):
        contents = dict(zip(rows[column], rows[f"{column}_digest"], strict=True))
        rows[column] = rows[column].map({cell: cell and inside(cell, content) for cell, content in contents.items()})
    unchecked = [column for column in MEDIA_COLUMNS if f"{column}_digest" not in rows]
    return rows[[name for name in KNOWN_COLUMNS if name in table.columns and name not in unchecked]]
