"""The answer log stores what raters answered in `anialign rate`.

Answers are only ever added: taking one back adds another. So the database, which a rater's page writes to, and its copy
in `data/`, which DVC versions, can always be merged.

A checkout of earlier data takes away both that copy and the clips and images that the answers are about. The answers
return from the database, and would count for nothing without their files, so those are kept too.
"""

import json
import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from typing import Any

from anialign import workspace
from anialign.config.dimensions import OVERALL
from anialign.data.columns import MEDIA_COLUMNS
from anialign.data.rollback import remove
from anialign.data.spelling import composed
from anialign.data.table import Table, counted
from anialign.errors import UserError
from anialign.io.cache import remembered_digest
from anialign.io.files import atomic_write, read_json, write_text
from anialign.io.formats import VERSIONS, refuse_newer
from anialign.io.progress import say
from anialign.workspace.locking import data_lock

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


@dataclass(frozen=True)
class Answer:
    mode: str
    rater: str
    item: str
    content: dict[str, Any] | None
    """The content is empty for a skip. None takes back the answer before."""
    simulated: bool
    time: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class AnswerLog:
    def __init__(self, database: Path, copy: Path) -> None:
        self.database, self.copy, self.files = database, copy, AnsweredFiles(copy.parent)
        with self._connected() as connection:
            refuse_newer(database, "answers", connection.execute("PRAGMA user_version").fetchone()[0])
            connection.execute(f"PRAGMA user_version = {VERSIONS['answers']}")
            connection.execute(
                "CREATE TABLE IF NOT EXISTS answers (mode, rater, item, content, simulated, time, id PRIMARY KEY)"
            )

    def add(self, answers: Iterable[Answer]) -> None:
        """Store the answers in the database. They are on disk when this returns."""
        rows = [(*astuple(answer)[:3], json.dumps(answer.content), *astuple(answer)[4:]) for answer in answers]
        with self._connected() as connection:
            connection.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def synchronised(self) -> list[Answer]:
        """Merge the database with its copy in `data/`, and return every answer, oldest first."""
        with data_lock():
            return self._merged()

    def _merged(self) -> list[Answer]:
        copied = _read_copy(self.copy)
        self.add(copied)
        with self._connected() as connection:
            rows = connection.execute("SELECT * FROM answers ORDER BY time, id").fetchall()
        answers = [
            Answer(mode, who, item, json.loads(said), bool(flag), *rest) for mode, who, item, said, flag, *rest in rows
        ]
        # The files come first. Once an answer is in the copy, a missing file is taken to be removed on purpose.
        known = {answer.id for answer in copied}
        self.files.secure((answer.content or {}, answer.id not in known) for answer in _standing(answers))
        if len(answers) > len(copied):
            lines = [{"format": VERSIONS["answers"]}, *map(asdict, answers)]
            write_text(self.copy, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))
        return answers

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.database, timeout=60)) as connection, connection:
            yield connection


def standing_answers(copy: Path) -> list[Answer]:
    """Return each rater's latest answer on each item, without the skips."""
    return _standing(_read_copy(copy))


def _standing(answers: Iterable[Answer]) -> list[Answer]:
    last = {(answer.mode, composed(answer.rater), answer.item, answer.simulated): answer for answer in answers}
    return [answer for answer in last.values() if answer.content]


def feedback_tables(answers: Sequence[Answer], path: Path, scale: Sequence[float]) -> Iterator[tuple[str, Table]]:
    """Yield the ratings and the votes that train the reward.

    A pick is an overall vote, and a blind study's votes train nothing.
    """
    rows: dict[str, list[dict[str, str]]] = {"ratings": [], "votes": []}
    for answer in answers:
        content = answer.content or {}
        if answer.mode == "rate":
            # Kept from 0 to 1, so that they outlive a change of scale.
            scores = {name: repr(scale[0] + value * (scale[1] - scale[0])) for name, value in content["scores"].items()}
            rows["ratings"].append({**content["about"], "rater": answer.rater, **scores})
        elif answer.mode == "pick":
            rows["votes"].append({**content["about"], "rater": answer.rater, OVERALL: "left"})
    yield from ((kind, Table.of(path, records, kind[:-1])) for kind, records in rows.items() if records)


def _read_copy(path: Path) -> list[Answer]:
    try:
        header, *lines = map(json.loads, path.read_bytes().splitlines()) if path.exists() else [{"format": 0}]
        refuse_newer(path, "answers", header["format"])
        return [Answer(**line) for line in lines]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path}: it is damaged ({error}). Move it away, and it is written again from ratings.db."
        ) from error
