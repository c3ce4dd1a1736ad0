"""The web application admits raters, and sends the page, its scripts and the service's replies."""

import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles

from anialign.annotation.rubric import mark_labels, read_rubric
from anialign.annotation.service import RatingService
from anialign.reports.pages import render

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
PAGE = Path(__file__).with_name("page")


def application(service: RatingService, token: str | None) -> FastAPI:
    """Return the application. Without a token, it answers only under a loopback name."""
    app = FastAPI(openapi_url=None)
    rubric = [(name, {code: dict(text) for code, text in texts.items()}) for name, texts in read_rubric().items()]
    setup = {"rubric": rubric, "marks": mark_labels(service.settings.ratings.scale)}
    page = render("index.html", setup=setup, also_from=PAGE)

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
        # After an upgrade, a script from the browser's cache would not fit the server.
        response.headers["Cache-Control"] = "no-cache"
        if token:
            response.set_cookie("token", token, httponly=True, samesite="strict")
        return response

    app.get("/")(lambda: HTMLResponse(page))
    app.mount("/page", StaticFiles(directory=PAGE))
    app.get("/media/{name}")(service.media.file)
    for action in (service.lobby, service.next, service.answer, service.undo, service.reopen):
        app.post(f"/api/{action.__name__}")(action)
    return app
