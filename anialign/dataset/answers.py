"""What raters answered in `anialign rate`.

Answers are only ever added: taking one back adds another. So the database, which a rater's page writes to, and its
copy in `data/`, which DVC versions, can always be merged.
"""

import json
import sqlite3
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from typing import Any

from anialign.dataset.answered_files import AnsweredFiles
from anialign.dataset.spelling import composed
from anialign.dataset.table import Table
from anialign.dimensions import DIMENSIONS
from anialign.errors import UserError
from anialign.files import write_text
from anialign.formats import VERSIONS, refuse_newer
from anialign.locking import data_lock


@dataclass(frozen=True)
class Answer:
    mode: str
    rater: str
    item: str
    content: dict[str, Any] | None
    """Empty for a skip. None takes the answer before back."""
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
        """They are on disk when this returns."""
        rows = [(*astuple(each)[:3], json.dumps(each.content), *astuple(each)[4:]) for each in answers]
        with self._connected() as connection:
            connection.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def synchronised(self) -> list[Answer]:
        """Every answer, oldest first, once the database and the copy each have them all."""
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
        known = {each.id for each in copied}
        self.files.secure((each.content or {}, each.id not in known) for each in _standing(answers))
        if len(answers) > len(copied):
            lines = [{"format": VERSIONS["answers"]}, *map(asdict, answers)]
            write_text(self.copy, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))
        return answers

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.database, timeout=60)) as connection, connection:
            yield connection


def standing_answers(copy: Path) -> list[Answer]:
    """Each rater's last word on each item, skips left out."""
    return _standing(_read_copy(copy))


def _standing(answers: Iterable[Answer]) -> list[Answer]:
    last = {(each.mode, composed(each.rater), each.item, each.simulated): each for each in answers}
    return [each for each in last.values() if each.content]


def feedback_tables(answers: Sequence[Answer], path: Path, scale: Sequence[float]) -> Iterator[tuple[str, Table]]:
    """What trains the reward. A pick is a vote in every dimension. A blind study's votes train nothing."""
    rows: dict[str, list[dict[str, str]]] = {"ratings": [], "votes": []}
    for answer in answers:
        content = answer.content or {}
        if answer.mode == "rate":
            # Kept from 0 to 1, so that they outlive a change of scale.
            scores = {name: repr(scale[0] + value * (scale[1] - scale[0])) for name, value in content["scores"].items()}
            rows["ratings"].append({**content["about"], "rater": answer.rater, **scores})
        elif answer.mode == "pick":
            rows["votes"].append({**content["about"], "rater": answer.rater, **dict.fromkeys(DIMENSIONS, "left")})
    yield from ((kind, Table.of(path, own, kind[:-1])) for kind, own in rows.items() if own)


def _read_copy(path: Path) -> list[Answer]:
    try:
        header, *lines = map(json.loads, path.read_bytes().splitlines()) if path.exists() else [{"format": 0}]
        refuse_newer(path, "answers", header["format"])
        return [Answer(**line) for line in lines]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{path}: it is damaged ({error}). Move it away, and it is written again from ratings.db."
        ) from error
