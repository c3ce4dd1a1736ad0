"""The clips and images that raters have answered about are kept, and brought back when they go missing.

A checkout of earlier data takes them away. The answers return from their database, and would count for nothing without
their files.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from anialign import workspace
from anialign.data.columns import MEDIA_COLUMNS
from anialign.data.rollback import remove
from anialign.data.table import Table, counted
from anialign.io.cache import remembered_digest
from anialign.io.files import atomic_write, read_json
from anialign.io.progress import say

DVC_OBJECTS = Path(".dvc/cache/files/md5")


class AnsweredFiles:
    def __init__(self, home: Path) -> None:
        """Keep the files under `home`, the workspace's data folder, which the answers' paths start from."""
        self.home, self.table = home, Table.of(home / workspace.ANSWERS.name, [])
        self.kept = home.parent / workspace.ANSWERED
        self.sought: set[Path] = set()
        """These files were in no earlier version and not among the samples. The search is too slow to repeat."""

    def secure(self, answers: Iterable[tuple[Mapping[str, Any], bool]]) -> None:
        """Keep the answers' files, and bring back missing ones. Each answer's content comes with whether it is new.

        A file that is missing under an old answer was removed by the user, unless our copy of a picked clip is gone.
        """
        wanted: dict[str, bool] = {}
        picked: dict[str, str] = {}
        for content, new in answers:
            cells = {name: cell for name in MEDIA_COLUMNS if (cell := content.get("about", {}).get(name))}
            copies = {cells[side]: content["duel"][side] for side in cells if side in content.get("duel", {})}
            picked |= copies
            lost = new or not all(self.table.locate(cell).exists() for cell in copies)
            wanted |= {cell: lost or wanted.get(cell, False) for cell in cells.values()}
        missing = {}
        for cell, needed in wanted.items():
            path = self.table.locate(cell)
            if not path.is_relative_to(self.home) or ".." in path.parts:
                continue
            name = path.relative_to(self.home)
            if path.exists():
                _keep(path, self.kept / name)
            elif needed:
                missing[name] = picked.get(cell)
        if restored := self._bring_back(missing):
            say(f"Put back in {self.home}/: {counted(restored, 'file')} that raters have answered about.")

    def _bring_back(self, missing: Mapping[Path, str | None]) -> int:
        """Return how many of the files were found. A picked clip is given with its digest."""
        found = {name: _files(kept) for name in missing if (kept := self.kept / name).exists()}
        if rest := missing.keys() - found.keys() - self.sought:
            found |= _in_earlier_versions(self.home.parent / DVC_OBJECTS, rest)
            picked = {content: name for name in rest - found.keys() if (content := missing[name])}
            found |= _in_samples(self.home.parent, picked)
            self.sought |= rest - found.keys()
        for name, files in found.items():
            _write(self.home / name, files, link=False)
            _keep(self.home / name, self.kept / name)
        return len(found)


def _files(clip: Path) -> dict[Path, Path]:
    """Return the files of a folder by their paths within it, or a single file under the empty path."""
    return {file.relative_to(clip): file for file in (clip.iterdir() if clip.is_dir() else [clip]) if file.is_file()}


def _keep(path: Path, kept: Path) -> None:
    def version(clip: Path) -> dict[Path, tuple[int, int]]:
        return {name: (file.stat().st_size, file.stat().st_mtime_ns) for name, file in _files(clip).items()}

    if version(path) != version(kept):
        remove(kept)
        _write(kept, _files(path), link=True)


def _write(target: Path, files: Mapping[Path, Path], link: bool) -> None:
    with atomic_write(target) as partial:
        for name, file in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            if not link:
                shutil.copyfile(file, partial / name)
                continue
            try:
                os.link(file.resolve(), partial / name)
            except OSError:
                # Some file systems have no hard links.
                shutil.copy2(file, partial / name)


def _in_earlier_versions(cache: Path, names: set[Path]) -> dict[Path, dict[Path, Path]]:
    """Return each clip's files in DVC's cache, from the latest version of a folder that has that path."""
    found: dict[Path, dict[Path, Path]] = {}
    for listing in sorted(cache.glob("*/*.dir"), key=lambda path: path.stat().st_mtime_ns):
        version: dict[Path, dict[Path, Path]] = {}
        for entry in read_json(listing):
            path = Path(entry["relpath"])
            for name in {path, path.parent} & names:
                version.setdefault(name, {})[path.relative_to(name)] = cache / entry["md5"][:2] / entry["md5"][2:]
        found |= {name: files for name, files in version.items() if all(file.exists() for file in files.values())}
    return found


def _in_samples(root: Path, names: Mapping[str, Path]) -> dict[Path, dict[Path, Path]]:
    """Return the sampled clips that have these digests, each under the name that is given for its digest."""
    folders = root / workspace.SAMPLES, root / workspace.CANDIDATES
    clips = (clip for folder in folders for clip in folder.glob("clips/*.mp4"))
    contents = ((remembered_digest(clip), clip) for clip in clips) if names else ()
    return {names[content]: _files(clip) for content, clip in contents if content in names}
