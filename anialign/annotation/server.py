"""`anialign rate` serves the rating page until it is stopped, and copies the answers into `data/` as it goes."""

import ipaddress
import os
import secrets
import signal
import socket
from contextlib import suppress

import uvicorn

from anialign import workspace
from anialign.annotation.items import Study
from anialign.annotation.routes import application
from anialign.annotation.service import RatingService
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import digest, write_text
from anialign.workspace.processes import periodically

SECRET = workspace.WORK / "rating-secret"
SECONDS_BETWEEN_COPIES = 20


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
    app = application(service, token)
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    print(f"http://{shown}:{port}/" + (f"?token={token}" if token else ""), flush=True)
    # uvicorn raises each signal again once it has stopped, which would skip the last copy.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), periodically(service.copy_new_answers, SECONDS_BETWEEN_COPIES):
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
    service.copy_new_answers()
