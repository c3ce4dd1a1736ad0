"""The `tables` settings in `params.yaml` were written for one batch.

These checks keep them from misreading the next.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from anialign.config.settings import Settings, TablesSettings
from anialign.data.columns import KNOWN_COLUMNS, MEDIA_COLUMNS, column_name
from anialign.data.records import VOTES
from anialign.data.spelling import folded
from anialign.errors import UserError
from anialign.io.video import clip_digest


class ImportSettings(TablesSettings):
    inherited: TablesSettings
    """The part of these settings that the command itself did not give."""


def for_import(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return settings for reading a user's tables. `changes` holds what the command gave, which always holds."""
    tables, given = settings.tables, changes.get("tables", {})

    def not_given(name: str) -> dict[str, Any]:
        stated = {column_name(str(key)) for key in given.get(name, {})}
        return {theirs: ours for theirs, ours in getattr(tables, name).items() if column_name(theirs) not in stated}

    media = None if "media" in given else tables.media
    inherited = TablesSettings(columns=not_given("columns"), votes=not_given("votes"), media=media)
    return settings.model_copy(update={"tables": ImportSettings(**tables.model_dump(), inherited=inherited)})


def column_notes(path: Path, headings: Collection[str], inherited: Mapping[str, str]) -> list[str]:
    """Return a note of the inherited mappings that apply. Raise if one would change the meaning of our own name."""
    used = {name: ours for theirs, ours in inherited.items() if (name := column_name(theirs)) in headings}
    used = {theirs: ours for theirs, ours in used.items() if theirs != ours}
    # A table with the mapping's foreign names is of the kind that it was written for.
    if set(used) <= set(KNOWN_COLUMNS):
        for theirs, ours in used.items():
            # A path that is taken for anything else, or the reverse, fails the checks by itself.
            if (theirs in MEDIA_COLUMNS) == (ours in MEDIA_COLUMNS):
                raise _ambiguous_mapping(path, "columns", theirs, ours)
    return _notes(path, "columns", used)


def vote_notes(path: Path, words: Collection[str], inherited: Mapping[str, str]) -> list[str]:
    """Return a note of the inherited vote words that apply. Raise if one would turn our own word into another."""
    used = {word: ours for theirs, ours in inherited.items() if (word := folded(theirs)) in words and word != ours}
    for theirs, ours in used.items():
        if theirs in VOTES and ours:
            raise _ambiguous_mapping(path, "votes", theirs, ours)
    return _notes(path, "votes", used)


def media_folder(
    path: Path, cells: Iterable[str], beside: Path, inherited: Path, locate: Callable[[Path, str], Path]
) -> tuple[Path, list[str]]:
    """Return the folder that the table's files are in, its own or the inherited one, and a note that says which."""
    folder, differs = inherited, False
    for cell in cells:
        here, there = locate(beside, cell), locate(inherited, cell)
        if here.absolute() == there.absolute():
            continue
        differs = True
        if here.exists() and not there.exists():
            folder = beside
        elif here.exists() and not here.samefile(there) and clip_digest(here) != clip_digest(there):
            raise UserError(
                f"{path}: {cell} could be {here} or, by tables.media in params.yaml, {there}, and the two differ. "
                f"Say which, with --set tables.media={beside} or --set tables.media={inherited}."
            )
    note = (
        f"{path}: its files are taken from {beside}, since {inherited} (tables.media in params.yaml) lacks some."
        if folder == beside
        else f"{path}: its files are taken from {inherited}, which is tables.media in params.yaml."
    )
    return folder, [note] if differs else []


def _notes(path: Path, setting: str, used: Mapping[str, str]) -> list[str]:
    listed = ", ".join(f"`{theirs}` as {ours}" for theirs, ours in used.items() if ours)
    return [f"{path}: tables.{setting} in params.yaml reads {listed}."] if listed else []


def _ambiguous_mapping(path: Path, setting: str, theirs: str, ours: str) -> UserError:
    return UserError(
        f"{path}: tables.{setting} in params.yaml reads `{theirs}` as `{ours}`, which may have been meant for another "
        f"table. Say which holds here, with --set 'tables.{setting}={{{theirs}: {ours}}}' or "
        f"--set 'tables.{setting}={{{theirs}: {theirs}}}'."
    )
