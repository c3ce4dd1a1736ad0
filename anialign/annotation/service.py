"""The service answers the page's requests. Repeating any of them is harmless, so the page may retry when in doubt."""

import random
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, StringConstraints

from anialign import workspace
from anialign.annotation.assignment import Assignment, Rater
from anialign.annotation.items import SOURCES, Item, Study
from anialign.annotation.media import Media
from anialign.annotation.modes import read_modes
from anialign.config.settings import Settings
from anialign.data.answers import REMOVAL, Answer, AnswerLog, known_spelling, removed_in
from anialign.data.spelling import composed
from anialign.errors import BadMedia, UserError
from anialign.io.files import digest
from anialign.io.progress import say
from anialign.io.video import Video

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]


class Visit(BaseModel):
    mode: Literal["rate", "duel", "pick", "compare"]
    rater: Name
    automated: bool = True
    """The page sends False only in a browser that no program drives."""


class Next(Visit):
    on_screen: list[str] = []


class Given(Visit):
    id: Name
    """The page chooses this, and repeats it in a retry."""
    item: str
    shown: list[str]
    """These name the clips in the order that they had on screen."""
    given: dict[str, Any]
    """This is empty for a skip."""


class Undo(Visit):
    id: str
    """This names the answer to take back."""


class RatingService:
    """This holds the state behind the page. One lock orders the requests, and no clip is decoded under it."""

    def __init__(self, settings: Settings, study: Study, simulated: bool, secret: str) -> None:
        self.settings, self.study, self.simulated, self.secret = settings, study, simulated, secret
        self.log, self.media = AnswerLog(workspace.answer_log(), workspace.ANSWERS), Media(secret)
        self.lock, self.uncopied = Lock(), False
        self.names: dict[str, None] = {}
        self.assignments: dict[str, Assignment] = {}
        self.items: dict[tuple[str, str], Item] = {}
        """These include items that a run has since replaced, which may still be on someone's screen."""
        self.log.synchronised()
        self.version = self._version()
        self._read()
        if not self.items:
            raise UserError("There is nothing to rate yet. Add clips with `anialign dataset add --clips` or `sample`.")

    def lobby(self) -> dict[str, Any]:
        """Return the raters to choose from, and the modes that have items."""
        with self.lock:
            self._refresh()
            return {"raters": sorted(self.names.keys() - self.removed - {""}, key=str.casefold), "modes": self._modes()}

    def next(self, visit: Next) -> dict[str, Any]:
        with self.lock:
            self._refresh()
            rater = self._rater(visit)
            key = self.assignments[visit.mode].offer(rater, visit.on_screen)
        return self._screen(visit.mode, rater, key)

    def answer(self, visit: Given) -> dict[str, Any]:
        with self.lock:
            rater = self._rater(visit)
            # A retry is confirmed even if its clips have gone since, or the page would say that it was not saved.
            if visit.id in self.answers:
                return self._progress(visit.mode, rater)
        content = self._meaning(visit, rater) if visit.given else {}
        with self.lock:
            if visit.id not in self.answers:
                self._store(Answer(visit.mode, rater[0], visit.item, content, rater[1], id=visit.id))
            return self._progress(visit.mode, rater)

    def undo(self, visit: Undo) -> dict[str, Any]:
        with self.lock:
            rater, assignment = self._rater(visit), self.assignments[visit.mode]
            if not (answer := self.answers.get(visit.id)) or answer.item not in assignment.rows:
                raise HTTPException(422, "gone")
            if assignment.answered[rater].get(answer.item) == answer:
                self._store(Answer(visit.mode, rater[0], answer.item, None, rater[1]))
        return self._screen(visit.mode, rater, answer.item)

    def reopen(self, visit: Visit) -> dict[str, Any]:
        """Take back all of a rater's skips, whose items then come first."""
        with self.lock:
            rater = self._rater(visit)
            keys = reversed(self.assignments[visit.mode].skipped(rater))
            self._store(*(Answer(visit.mode, rater[0], key, None, rater[1]) for key in keys))
            return self._progress(visit.mode, rater)

    def copy_new_answers(self) -> None:
        if self.uncopied:
            self.uncopied = False
            self.log.synchronised()

    def _version(self) -> tuple[object, ...]:
        files = [(path, path.stat().st_mtime_ns, path.stat().st_size) for path in SOURCES if path.exists()]
        return files, removed_in(self.log.stored(REMOVAL))

    def _refresh(self) -> None:
        """Take in new clips and removed raters."""
        if (version := self._version()) != self.version:
            self.version = version
            try:
                self._read()
            except UserError as error:
                say(f"{error}\nRaters keep the clips that they had until that is mended.")

    def _read(self) -> None:
        modes, answers = read_modes(self.settings, self.study), self.log.stored()
        self.answers, self.removed = {answer.id: answer for answer in answers}, removed_in(answers)
        for name, mode in modes.items():
            assignment = Assignment(mode, (answer for answer in answers if answer.mode == name), self.removed)
            if name in self.assignments:
                assignment.held = self.assignments[name].held
            self.assignments[name] = assignment
            self.items |= {(name, key): item for key, item in mode.items.items()}
            self.names |= dict.fromkeys(assignment.imported)
        self.names |= dict.fromkeys(composed(answer.rater) for answer in answers)

    def _modes(self) -> list[str]:
        return [name for name, assignment in self.assignments.items() if assignment.keys]

    def _rater(self, visit: Visit) -> Rater:
        name = known_spelling(visit.rater, self.names)
        if name in self.removed:
            raise HTTPException(409, "removed")
        self.names[name] = None
        return name, self.simulated or visit.automated

    def _meaning(self, visit: Given, rater: Rater) -> dict[str, Any]:
        try:
            item, context = self.items[visit.mode, visit.item], digest(rater[0], visit.item)
            clips = {self.media.name(clip, context): clip for clip in item.clips}
            shown = [clips.pop(name) for name in visit.shown]
            for clip in item.clips:
                Video(clip)
            return self.assignments[visit.mode].mode.meaning(item, shown, visit.given)
        except BadMedia as error:
            raise HTTPException(422, "unreadable") from error
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise HTTPException(422, "gone") from error

    def _store(self, *answers: Answer) -> None:
        self.log.add(answers)
        for answer in answers:
            self.answers[answer.id] = answer
            self.assignments[answer.mode].note(answer)
        self.uncopied = True

    def _progress(self, mode: str, rater: Rater) -> dict[str, Any]:
        """Return a rater's counts, and the `last` answer, which an undo would name."""
        last = next(reversed(self.assignments[mode].answered[rater].values()), None)
        return {**self.assignments[mode].progress(rater), "last": last and last.id, "modes": self._modes()}

    def _screen(self, mode: str, rater: Rater, key: str | None) -> dict[str, Any]:
        """Return what a rater is to see. An item with an unreadable clip has no `clips`."""
        with self.lock:
            screen = {"mode": mode, "rater": rater[0], "item": key, "progress": self._progress(mode, rater)}
            if key is None:
                return screen
            item, earlier = self.items[mode, key], self.assignments[mode].reopened[rater].get(key, {})
        context = digest(rater[0], key)
        # The order is random, and stays the same for a rater.
        shown: list[Path] = random.Random(self.secret + context).sample(item.clips, len(item.clips))
        try:
            clips = [self.media.clip(clip, context) for clip in shown]
        except BadMedia as error:
            say(str(error))
            clips = []
        frames = {"image": item.image, "last_image": item.last_image}
        images = {name: self.media.image(path, context) for name, path in frames.items() if path}
        return screen | {"prompt": item.prompt, "images": images, "clips": clips, "scores": earlier.get("scores")}
