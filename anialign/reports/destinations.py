"""These checks run before any work, and let only anialign's earlier results be overwritten."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from anialign.config.dimensions import DIMENSIONS
from anialign.errors import UserError
from anialign.io.files import read_json
from anialign.reports.scores import SIZES, score_columns


def check_scores_file(path: Path, sources: Sequence[Path]) -> None:
    _check_suffix(path, (".csv", ".json"))
    if path.resolve() in [source.resolve() for source in sources]:
        raise UserError(f"{path}: that is the table being scored. Write the scores to another file.")
    _check(path, _holds_scores, "a table of scores as `anialign score` wrote it")


def check_scores_page(path: Path) -> None:
    _check_suffix(path, (".html", ".htm"))
    _check(path, lambda page: _has_title(page, "scores"), "a page from `anialign score`")


def check_comparison_folder(folder: Path) -> None:
    # A workspace's evaluation has no ranking.
    keys = {"ranking", "bad_clips", "variants", "measures"}
    _check(folder / "evaluation.json", lambda file: keys <= set(read_json(file)), "a result of `anialign compare`")
    _check(folder / "report.html", lambda page: _has_title(page, "evaluation"), "a report from `anialign compare`")


def check_report_page(path: Path) -> None:
    _check_suffix(path, (".html", ".htm"))
    _check(path, lambda page: _has_title(page, "evaluation"), "a report of anialign's")


def _check_suffix(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"{path}: name a file that ends in {' or '.join(suffixes)}.")


def check_writable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir():
        raise UserError(f"{folder} is a file, so {path} cannot be written. Name another folder.")
    if not os.access(folder, os.W_OK):
        raise UserError(f"{path}: you may not write in {folder}. Name another folder.")


def _check(path: Path, is_ours: Callable[[Path], bool], ours: str) -> None:
    check_writable(path)
    try:
        # An empty file holds nothing to lose, and is what `mktemp` makes.
        replaceable = not path.exists() or (path.is_file() and (not path.stat().st_size or is_ours(path)))
    except ValueError, TypeError, OSError:
        replaceable = False
    if not replaceable:
        raise UserError(f"{path} is not {ours}, so it is not overwritten. Name another place, or move it away.")


def _holds_scores(path: Path) -> bool:
    """Return whether a table has our columns alone, and no ratings typed over the scores."""
    table = pd.DataFrame(read_json(path)) if path.suffix.lower() == ".json" else pd.read_csv(path)
    names = score_columns(table)
    columns = [name for name in table if name != "notes"]
    if columns != ["clip", *names, "reward", *SIZES, "error"] or names[: len(DIMENSIONS)] != list(DIMENSIONS):
        return False
    scores = table[[*names, "reward"]].astype(float)
    failed = table["error"].notna() & table["error"].ne("")
    return not (scores > 1).any(axis=None) and (scores["reward"].notna() | failed).all()


def _has_title(page: Path, title: str) -> bool:
    with page.open("rb") as file:
        return f"<title>anialign: {title}</title>".encode() in file.read(1024)
