"""Adds checked tables and their media to a workspace's `data/`. Nothing that is there is changed or moved."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from anialign import workspace
from anialign.dataset.checks import check_table, unit_values
from anialign.dataset.collection import FILES, Collection
from anialign.dataset.table import KNOWN_COLUMNS, MEDIA_COLUMNS, Table, refuse_problems, write_csv
from anialign.dimensions import DIMENSIONS
from anialign.errors import UserError
from anialign.files import digest, written_whole
from anialign.progress import say
from anialign.settings import Settings


def add_tables(new: Mapping[str, Table], settings: Settings) -> None:
    """`new` is by kind. Either all of it is added, or none."""
    before = Collection.of_workspace(settings)
    # Each old row's split is written down, or a new row that ties it to others could move it.
    kept = {
        kind: _with_own_columns(table, rows)
        for (kind, table), rows in zip(before.tables, before.placed, strict=True)
        if table.path == FILES[kind]
    }
    copies: list[Path] = []
    merged, checked = dict(kept), [each for each in before.tables if each[1].path == workspace.ANSWERS]
    try:
        for kind, table in new.items():
            incoming = _moved_in(table, copies)
            if kind == "prompts":
                # A table of clips serves as one of prompts.
                incoming = incoming.drop(columns=["generator", "rater", *DIMENSIONS], errors="ignore").drop_duplicates()
            merged[kind] = _appended(kept.get(kind, pd.DataFrame()), incoming, FILES[kind])
        for kind, rows in merged.items():
            table = Table.of(FILES[kind], rows.to_dict("records"), "row")
            checked.append((kind, check_table(kind, table, settings)))
        refuse_problems(*(table for _, table in checked))
        _ = Collection(settings, checked).placed
    except UserError as error:
        for copy in copies:
            copy.unlink()
        raise UserError(f"Nothing was added. With the new rows after the old ones:\n{error}") from error
    for kind, rows in merged.items():
        write_csv(FILES[kind], rows)


def rescale(ratings: Table, given: Sequence[float], wanted: Sequence[float]) -> None:
    if given != wanted:
        for name in DIMENSIONS:
            values = wanted[0] + unit_values(ratings.rows, name, given) * (wanted[1] - wanted[0])
            ratings.rows.loc[values.index, name] = values.map("{:.6g}".format)


def _appended(old: pd.DataFrame, new: pd.DataFrame, file: Path) -> pd.DataFrame:
    rows = pd.concat([old, new], ignore_index=True).fillna("")
    keys = list(rows[[name for name in rows if name in KNOWN_COLUMNS and name != "split"]].itertuples(index=False))
    there, brought = Counter(keys[: len(old)]), keys[len(old) :]
    # Equal votes without a rater are different people's, unless the whole table has been added before.
    afresh = file == workspace.VOTES and not Counter(brought) <= there
    fresh = [key not in there or (afresh and not getattr(key, "rater", "")) for key in brought]
    say(f"{file}: {sum(fresh)} rows added" + ("." if all(fresh) else f", {fresh.count(False)} were there already."))
    return rows[[True] * len(old) + fresh]


def copy_in(original: Path, name: str, copies: list[Path] | None = None) -> str:
    """Returns the path of the copy, from `data/`."""
    if not (target := workspace.DATA / "media" / name).exists():
        with written_whole(target) as partial:
            shutil.copyfile(original, partial)
        if copies is not None:
            copies.append(target)
    return f"media/{name}"


def _with_own_columns(table: Table, placed: pd.DataFrame) -> pd.DataFrame:
    """Columns that the user keeps in `data/` for themselves stay."""
    own = table.others.loc[placed.index]
    return pd.concat([placed[[name for name in KNOWN_COLUMNS if name in (*table.columns, "split")]], own], axis=1)


def _moved_in(table: Table, copies: list[Path]) -> pd.DataFrame:
    rows, home = table.rows.copy(), workspace.DATA.resolve()
    namesakes: dict[tuple[str, str], dict[Path, int]] = {}

    def inside(cell: str, content: str) -> str:
        original = table.locate(cell).resolve()
        if original.is_relative_to(home):
            return original.relative_to(home).as_posix()
        # One file has one name, whichever table brings it. A table's own namesakes stay apart, even with equal bytes.
        alike = namesakes.setdefault((content, original.name), {})
        mark = digest(content, alike.setdefault(original, len(alike)))[:8]
        return copy_in(original, f"{original.stem[:60]}-{mark}{original.suffix}", copies)

    for column in (column for column in MEDIA_COLUMNS if f"{column}_digest" in rows):
        contents = dict(zip(rows[column], rows[f"{column}_digest"], strict=True))
        rows[column] = rows[column].map({cell: cell and inside(cell, content) for cell, content in contents.items()})
    unchecked = [column for column in MEDIA_COLUMNS if f"{column}_digest" not in rows]
    return rows[[name for name in KNOWN_COLUMNS if name in table.columns and name not in unchecked]]
