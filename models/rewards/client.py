"""Posts JSON to a reward server, with retries, and keeps the key out of every message."""

import os
import re
from typing import Any

import requests
from pydantic import BaseModel, ValidationError
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from anialign.config.plugin_options import ServerOptions
from anialign.errors import PluginError, RewardUnavailable, UserError

RETRIED = (408, 429, 500, 502, 503, 504)
# After these, the server may well score another clip.
CLIP_AT_FAULT = (400, 413, 422, 500)
BACKOFF_SECONDS = 1


class Client:
    def __init__(self, options: ServerOptions, path: str = "") -> None:
        self.url = str(options.url).rstrip("/") + path if path else str(options.url)
        self._timeout, self._key = options.timeout, _key_in(options.key_variable)
        retry = Retry(
            options.retries,
            allowed_methods=["POST"],
            status_forcelist=RETRIED,
            backoff_factor=BACKOFF_SECONDS,
            raise_on_status=False,
            retry_after_max=300,
        )
        self._session = requests.Session()
        self._session.mount(f"{self.url.partition(':')[0]}://", HTTPAdapter(1, options.batch, retry))

    def post[Reply: BaseModel](self, body: dict[str, Any], reply: type[Reply]) -> Reply:
        # No error has a cause attached, since a traceback would print that with the key still in it.
        try:
            # A redirect would take the clips to a server that the user did not name.
            response = self._session.post(
                self.url, json=body, auth=self._authorised, timeout=self._timeout, allow_redirects=False
            )
        except requests.RequestException as error:
            cause = getattr(error.args[0], "reason", error) if error.args else error
            raise RewardUnavailable(f"{self.url} does not answer ({self._scrubbed(str(cause))})") from None
        if response.status_code != 200:
            kind = PluginError if response.status_code in CLIP_AT_FAULT else RewardUnavailable
            raise kind(f"{self.url} answered {response.status_code} ({self._scrubbed(response.text)})")
        try:
            return reply.model_validate_json(response.content)
        except ValidationError as error:
            problem = error.errors()[0]
            fault = f"{'.'.join(map(str, problem['loc'])) or 'its body'}: {problem['msg']}"
            raise PluginError(f"{self.url} answered {self._scrubbed(response.text)} ({fault})") from None

    def _authorised(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the key, if there is one. With no such function, requests would send a password from ~/.netrc."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _scrubbed(self, text: str) -> str:
        """Return the start of a server's text, without the key. JSON may have put backslashes into that."""
        if self._key:
            text = re.sub(r"\\?".join(map(re.escape, self._key)), "[key]", text)
        return " ".join(text.split())[:300]


def _key_in(variable: str | None) -> str:
    if not variable:
        return ""
    if not (key := os.environ.get(variable, "").strip()):
        raise UserError(f"The environment variable {variable} is not set. Put the reward server's key in it.")
    if not re.fullmatch(r"[!-~]+", key):
        raise UserError(f"The environment variable {variable} holds spaces or characters that no key has.")
    return key
