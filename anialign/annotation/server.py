"""The web server sends the page, and the media of the items that it hands out. No address names a file."""

import ipaddress
import os
import secrets
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal

import cv2
import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import BaseModel, StringConstraints

from anialign import workspace
from anialign.annotation.assignment import Assignment, Rater
from anialign.annotation.modes import Compare, Pick, Rate, Study
from anialign.annotation.rubric import read_rubric
from anialign.config.settings import Settings
from anialign.data.answers import Answer, AnswerLog
from anialign.errors import BadMedia, UserError
from anialign.io.files import digest, write_text
from anialign.io.images import read_image
from anialign.io.video import Video, ordinary_clip
from anialign.reports.pages import render
from anialign.workspace.processes import periodically

SECRET = workspace.WORK / "rating-secret"
SECONDS_BETWEEN_COPIES = 20
LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


class Visit(BaseModel):
    mode: Literal["rate", "pick", "compare"]
    rater: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=80)]
    automated: bool = True
    """The page sends False only in a browser that no program drives."""
    on_screen: list[str] = []
    item: str = ""
    given: dict[str, Any] = {}


class RatingService:
    """This holds the state behind the page. One lock orders the raters' requests, which take a millisecond or two."""

    def __init__(self, settings: Settings, study: Study, simulated: bool, secret: str) -> None:
        self.log, self.simulated, self.secret = AnswerLog(workspace.answer_log(), workspace.ANSWERS), simulated, secret
        answers, modes = self.log.synchronised(), {"rate": Rate(settings), "pick": Pick(), "compare": Compare(study)}
        self.assignments = {
            name: Assignment(mode, (given for given in answers if given.mode == name)) for name, mode in modes.items()
        }
        if not any(assignment.keys for assignment in self.assignments.values()):
            raise UserError("There is nothing to rate yet. Add clips with `anialign dataset add --clips` or `sample`.")
        self.media: dict[str, tuple[Callable[[Path], bytes], Path]] = {}
        self.lock, self.uncopied = Lock(), False

    def next(self, visit: Visit) -> dict[str, Any]:
        with self.lock:
            key = self.assignments[visit.mode].offer(self._rater(visit), visit.on_screen)
        return self._task(visit, key)

    def answer(self, visit: Visit) -> dict[str, int]:
        assignment, rater = self.assignments[visit.mode], self._rater(visit)
        try:
            item, shown = assignment.mode.items[visit.item], assignment.shown(rater, visit.item, self.secret)
            content = assignment.mode.meaning(item, shown, visit.given) if visit.given else {}
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise HTTPException(422, f"That is no answer to this item ({error}).") from error
        return self._store(visit, visit.item, content)

    def undo(self, visit: Visit) -> dict[str, Any]:
        key = next(reversed(self.assignments[visit.mode].answered[self._rater(visit)]), None)
        if key:
            self._store(visit, key, None)
        return self._task(visit, key)

    def file(self, name: str) -> Response:
        """Return a clip or an image. The headers have no date or tag, which would tell an old clip from a new one."""
        if name not in self.media:
            raise HTTPException(404)
        convert, path = self.media[name]
        return Response(convert(path), media_type="video/mp4" if convert is playable else "image/jpeg")

    def copy_new_answers(self) -> None:
        if self.uncopied:
            self.uncopied = False
            self.log.synchronised()

    def _store(self, visit: Visit, key: str, content: dict[str, Any] | None) -> dict[str, int]:
        rater, assignment = self._rater(visit), self.assignments[visit.mode]
        with self.lock:
            self.log.add([answer := Answer(visit.mode, rater[0], key, content, rater[1])])
            assignment.note(answer)
            self.uncopied = True
            return assignment.progress(rater)

    def _task(self, visit: Visit, key: str | None) -> dict[str, Any]:
        assignment, rater = self.assignments[visit.mode], self._rater(visit)
        if key is None:
            return {"progress": assignment.progress(rater)}

        def address(convert: Callable[[Path], bytes], path: Path) -> str:
            self.media[name := digest(self.secret, rater[0], key, str(path))] = convert, path
            return f"media/{name}"

        item, shown = assignment.mode.items[key], assignment.shown(rater, key, self.secret)
        try:
            clips = [{"url": address(playable, clip), "fps": Video(clip).fps} for clip in shown]
        except BadMedia:
            clips = []
        image = item.image and address(viewable, item.image)
        return {
            "item": key,
            "prompt": item.prompt,
            "image": image,
            "clips": clips,
            "progress": assignment.progress(rater),
        }

    def _rater(self, visit: Visit) -> Rater:
        return visit.rater, self.simulated or visit.automated


def serve(settings: Settings, study: Study, host: str, port: int, simulated: bool) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"{host}:{port} cannot be used ({os.strerror(error.errno or 0)}). Set another with --port."
        ) from error
    if not SECRET.exists():
        write_text(SECRET, secrets.token_hex(16))
        SECRET.chmod(0o600)
    service = RatingService(settings, study, simulated, SECRET.read_text())
    token = None if ipaddress.ip_address(listener.getsockname()[0]).is_loopback else digest(service.secret, "token")
    app = application(service, settings, token)
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    print(f"http://{shown}:{port}/" + (f"?token={token}" if token else ""), flush=True)
    # uvicorn raises each signal again once it has stopped, which would skip the last copy.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), periodically(service.copy_new_answers, SECONDS_BETWEEN_COPIES):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
    service.copy_new_answers()


def application(service: RatingService, settings: Settings, token: str | None) -> FastAPI:
    app, (low, high) = FastAPI(openapi_url=None), settings.ratings.scale
    steps = int(high - low) + 1 if (high - low).is_integer() and 1 < high - low < 10 else 5
    setup = {
        "modes": [name for name, assignment in service.assignments.items() if assignment.keys],
        "rubric": list(read_rubric().items()),
        "steps": [f"{value:g}" for value in np.linspace(low, high, steps)],
    }
    page = render("rating.html", setup=setup, also_from=Path(__file__).parent)

    @app.middleware("http")
    async def admit(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if token is None:
            # Any site can point a name of its own at this machine, and would then count as the page's origin.
            admitted = request.url.hostname in LOOPBACK_NAMES
        else:
            offered = request.query_params.get("token") or request.cookies.get("token", "")
            admitted = secrets.compare_digest(offered.encode(), token.encode())
        if not admitted or (request.method == "POST" and request.headers.get("content-type") != "application/json"):
            return PlainTextResponse("Open the address that `anialign rate` printed.", 403)
        response = await call_next(request)
        if token:
            response.set_cookie("token", token, httponly=True, samesite="strict")
        return response

    app.get("/")(lambda: HTMLResponse(page))
    app.get("/media/{name}")(service.file)
    for action in (service.next, service.answer, service.undo):
        app.post(f"/api/{action.__name__}")(action)
    return app


def playable(clip: Path) -> bytes:
    return ordinary_clip(clip).read_bytes()


def viewable(image: Path) -> bytes:
    return cv2.imencode(".jpg", read_image(image)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
