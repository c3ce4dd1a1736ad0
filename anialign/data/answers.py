"""The answer log stores what raters answered in `anialign rate`.

Answers are only ever added: taking one back adds another. So the database, which a rater's page writes to, and its copy
in `data/`, which DVC versions, can always be merged.
"""

import json
import sqlite3
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from typing import Any

from anialign.config.dimensions import OVERALL
from anialign.data.answered_files import AnsweredFiles
from anialign.data.records import VOTES
from anialign.data.spelling import composed, folded
from anialign.data.table import Table, counted
from anialign.errors import UserError
from anialign.io.files import write_text
from anialign.io.formats import VERSIONS, refuse_newer
from anialign.io.progress import say
from anialign.workspace.locking import data_lock

SCHEMA = """
CREATE TABLE IF NOT EXISTS answers (mode, rater, item, content, simulated, time, id PRIMARY KEY);
CREATE INDEX IF NOT EXISTS by_mode ON answers (mode);
-- These answers have been in the copy. Any that it lacks now were deleted there, or lost to a checkout.
CREATE TABLE IF NOT EXISTS copied (id PRIMARY KEY);
"""
REMOVAL = "removal"
"""An entry of this mode leaves out all of a rater's judgements, imported ones too, until it is taken back."""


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
            connection.executescript(SCHEMA)

    def add(self, answers: Iterable[Answer]) -> None:
        """Store the answers in the database. They are on disk when this returns."""
        rows = [(*astuple(answer)[:3], json.dumps(answer.content), *astuple(answer)[4:]) for answer in answers]
        with self._connected() as connection:
            connection.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)", rows)

    def stored(self, mode: str | None = None) -> list[Answer]:
        """Return the database's answers, or those of one mode, oldest first."""
        condition = "WHERE mode = :mode" if mode else ""
        with self._connected() as connection:
            rows = connection.execute(f"SELECT * FROM answers {condition} ORDER BY time, id", {"mode": mode}).fetchall()
        return [
            Answer(mode, who, item, json.loads(said), bool(flag), *rest) for mode, who, item, said, flag, *rest in rows
        ]

    def synchronised(self) -> list[Answer]:
        """Merge the database with its copy in `data/`, and return every answer, oldest first."""
        with data_lock():
            return self._merged()

    def set_removed(self, rater: str, removed: bool) -> None:
        """Leave out a rater's judgements, or let them count again. Nothing is deleted."""
        self.add([Answer(REMOVAL, rater, "", {"removed": True} if removed else None, False)])
        self.synchronised()

    def _merged(self) -> list[Answer]:
        copied = _read_copy(self.copy)
        self.add(copied)
        answers, known = self.stored(), {answer.id for answer in copied}
        # The files come first. Once an answer is in the copy, a missing file is taken to be removed on purpose.
        self.files.secure((answer.content or {}, answer.id not in known) for answer in latest(answers))
        if len(answers) > len(known):
            lines = [{"format": VERSIONS["answers"]}, *map(asdict, answers)]
            write_text(self.copy, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines))
        with self._connected() as connection:
            once_copied = {name for (name,) in connection.execute("SELECT id FROM copied")}
            new = [(answer.id,) for answer in answers if answer.id not in once_copied]
            connection.executemany("INSERT INTO copied VALUES (?)", new)
        if missing := once_copied - known:
            say(
                f"Put back in {self.copy}: {counted(len(missing), 'answer')} that had gone from it. "
                "To leave out a rater's answers, use `anialign dataset remove --rater NAME`."
            )
        return answers

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.database, timeout=60)) as connection, connection:
            yield connection


def standing_answers(copy: Path) -> list[Answer]:
    """Return each rater's latest answer on each item, without the skips and the removed raters."""
    answers = latest(_read_copy(copy))
    removed = removed_in(answers)
    return [answer for answer in answers if answer.content and composed(answer.rater) not in removed]


def removed_raters(copy: Path) -> frozenset[str]:
    return removed_in(_read_copy(copy))


def removed_in(answers: Iterable[Answer]) -> frozenset[str]:
    return frozenset(composed(answer.rater) for answer in latest(answers) if answer.mode == REMOVAL and answer.content)


def known_spelling(name: str, known: Collection[str]) -> str:
    """Return a rater's name as it is already known, whatever its case, width and spaces, or else as it is given."""
    name = composed(name)
    alike = (other for other in known if folded(other).split() == folded(name).split())
    return name if name in known else next(alike, name)


def latest(answers: Iterable[Answer]) -> list[Answer]:
    """Return each rater's last entry on each item, which may be a skip or take an answer back."""
    return list({(a.mode, composed(a.rater), a.item, a.simulated): a for a in answers}.values())


def feedback_tables(answers: Sequence[Answer], path: Path, scale: Sequence[float]) -> Iterator[tuple[str, Table]]:
    """Yield the ratings and the votes that train the reward.

    A pick or a duel is an overall vote, and a blind study's votes train nothing.
    """
    ratings: list[dict[str, str]] = []
    votes: dict[tuple[str, frozenset[str]], dict[str, str]] = {}
    words = {outcome: word for word, outcome in VOTES.items()}
    for answer in answers:
        content = answer.content or {}
        if answer.mode == "rate":
            # Kept from 0 to 1, so that they outlive a change of scale.
            scores = {name: repr(scale[0] + value * (scale[1] - scale[0])) for name, value in content["scores"].items()}
            ratings.append({**content["about"], "rater": answer.rater, **scores})
        elif answer.mode in ("pick", "duel"):
            pair = frozenset(content["about"][side] for side in ("left", "right"))
            vote = "left" if answer.mode == "pick" else words[content["duel"]["outcome"]]
            # A rater has one vote on a pair, though both modes may ask. Two candidates with equal bytes are no pair.
            if len(pair) == 2:
                votes[answer.rater, pair] = {**content["about"], "rater": answer.rater, OVERALL: vote}
    rows = {"ratings": ratings, "votes": list(votes.values())}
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
