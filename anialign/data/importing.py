"""Importing adds checked tables and their media to a workspace's `data/`. No file there is moved."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from anialign import workspace
from anialign.config.dimensions import JUDGED, OVERALL
from anialign.config.settings import Settings
from anialign.data.checks import UNUSED, check_table, unit_values
from anialign.data.collection import FILES, Collection
from anialign.data.columns import DEALT, KNOWN_COLUMNS, MEDIA_COLUMNS, column_name
from anialign.data.merging import merge_rows
from anialign.data.rating_words import is_top
from anialign.data.rollback import removed_on_failure, restored_on_failure
from anialign.data.spelling import composed
from anialign.data.split_record import SplitRecord
from anialign.data.table import Table, refuse_problems, write_csv
from anialign.data.take_ratings import adopt_start_images, agree_with_tables, takes_table
from anialign.data.takes import Take
from anialign.errors import UserError
from anialign.io.files import atomic_write, digest
from anialign.io.video import clip_files


def add_tables(
    new: Mapping[str, Table],
    settings: Settings,
    records: list[SplitRecord] | None = None,
    commit: Callable[[], None] = lambda: None,
    takes: Sequence[Take] = (),
    replace: bool = False,
) -> list[str]:
    """Add the tables, which are given by kind, and the takes. Return what was done. Either all is added, or none.

    `commit` is the last step, and if it fails, the tables and files are taken out again. With `replace`, a rater's
    new ratings and votes correct their old ones.
    """
    batches = {
        "ratings": [take for take in takes if take.verdict],
        "clips": [take for take in takes if not take.verdict],
    }
    if _maps_overall(settings) and (
        batches["ratings"] or any(OVERALL in new[kind].columns for kind in {"ratings", "votes"} & set(new))
    ):
        raise UserError(
            f"Nothing was added. tables.columns in params.yaml gives `{OVERALL}` another meaning, so these marks would "
            f"be misread. Take that entry out, and rename any `{OVERALL}` column in {workspace.DATA}/ to what it means."
        )
    before = Collection.of_workspace(settings, records)
    # Each old row's split is written down, where the user can see and change it.
    merged = {
        kind: _with_users_columns(kind, table, rows)
        for (kind, table), rows in zip(before.tables, before.placed, strict=True)
        if table.path == FILES[kind]
    }
    with removed_on_failure() as made:
        try:
            report = [_merge_in(kind, table, merged, made, replace) for kind, table in new.items()]
            now = _check_together(merged, before) if new else before
            if new and (adopted := adopt_start_images(before, now, merged)):
                report += adopted
                now = _check_together(merged, before)
            # The takes come last, so that they can match the start images of the same command.
            for kind, batch in batches.items():
                if batch:
                    table, matching = takes_table(batch, now, merged, made)
                    report += [*matching, _merge_in(kind, table, merged, made)]
                    now = _check_together(merged, before)
        except UserError as error:
            raise UserError(f"Nothing was added. {error}") from error
        with restored_on_failure(*(FILES[kind] for kind in merged)):
            for kind, rows in merged.items():
                write_csv(FILES[kind], rows)
            commit()
    return report


def rescale(ratings: Table, given: Sequence[float], wanted: Sequence[float]) -> None:
    if given != wanted:
        for name in JUDGED:
            values = wanted[0] + unit_values(ratings.rows, name, given) * (wanted[1] - wanted[0])
            # A word is an end of any scale.
            values = values[ratings.rows.loc[values.index, name].map(is_top).isna()]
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


def _merge_in(kind: str, table: Table, merged: dict[str, pd.DataFrame], made: list[Path], replace: bool = False) -> str:
    """Copy in a table's media, merge its rows into `merged`, and return a line that counts them."""
    incoming = _moved_in(table, made).drop(columns=list(UNUSED[kind]), errors="ignore")
    if kind == "prompts":
        # A table of clips serves as one of prompts.
        incoming = incoming.drop(columns=["generator", "rater"], errors="ignore").drop_duplicates()
    merged[kind], summary = merge_rows(kind, merged.get(kind, pd.DataFrame()), incoming, table, replace)
    if kind == "ratings":
        agree_with_tables(merged)
    return f"{FILES[kind]}: {summary}"


def _maps_overall(settings: Settings) -> bool:
    """Return whether the workspace's settings read an `overall` column as another, or leave it out."""
    return any(column_name(theirs) == OVERALL != ours for theirs, ours in settings.tables.columns.items())


def _check_together(merged: Mapping[str, pd.DataFrame], before: Collection) -> Collection:
    checked = [(kind, table) for kind, table in before.tables if table.path == workspace.ANSWERS]
    try:
        for kind, rows in merged.items():
            read = rows.drop(columns=[OVERALL] * _maps_overall(before.settings), errors="ignore")
            table = Table.of(FILES[kind], read.to_dict("records"), "row")
            checked.append((kind, check_table(kind, table, before.settings)))
        refuse_problems(*(table for _, table in checked))
        collection = Collection(before.settings, checked, records=before.records)
        _ = collection.placed
    except UserError as error:
        raise UserError(f"With the new rows after the old ones:\n{error}") from error
    return collection


def _with_users_columns(kind: str, table: Table, placed: pd.DataFrame) -> pd.DataFrame:
    """Return the placed rows under our columns, followed by any that the user keeps in `data/` for themselves."""
    extra = table.others.loc[placed.index]
    # Once it is written down, a dealt split would pass for a stated one, which holds its clips out of training.
    if kind != "prompts" and (dealt := table.rows["split"] == "").any():
        extra = extra.assign(**{DEALT: placed["split"].where(dealt, extra.get(DEALT, ""))})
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
    unused = [column for column in MEDIA_COLUMNS if f"{column}_digest" not in rows]
    unused += ["last_image"] * bool((rows["last_image"] == "").all())
    return rows[[name for name in KNOWN_COLUMNS if name in table.columns and name not in unused]]
