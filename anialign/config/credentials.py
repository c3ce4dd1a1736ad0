"""Keeps keys out of plug-ins' settings, which go to params.yaml, reward.json, MLflow and error messages."""

import re
from collections.abc import Mapping
from typing import Any

_SECRET = r"(?:key|token|[\w-]*(?:(?:api|access|auth|secret|hf)[_-]?(?:key|token)|secret|password|authorization))"
SECRET_NAME = re.compile(_SECRET, re.IGNORECASE)
SECRET_URL = re.compile(rf"://[^/\s]*@|://\S*[?&]{_SECRET}=", re.IGNORECASE)
SECRET_SETTING = re.compile(rf"(?<![\w-]){_SECRET}(?:_variable)?\W?\s*[:=]|{SECRET_URL.pattern}", re.IGNORECASE)
"""Finds either in text that could not be parsed."""
ADVICE = "Keep the key in an environment variable, whose name `judge` and `remote` take as the option key_variable"


def refuse_credentials(value: Any, place: str = "") -> None:
    """Raise a ValueError if the nested value holds a key, or a URL with one. The message never repeats it."""
    if isinstance(value, str) and SECRET_URL.search(value):
        raise ValueError(f"{place} is a URL with credentials, and settings are stored and logged. {ADVICE}")
    for name, inner in value.items() if isinstance(value, Mapping) else ():
        inner_place = f"{place}.{name}".lstrip(".")
        if inner is not None and SECRET_NAME.fullmatch(str(name)):
            raise ValueError(f"{inner_place} is named like a key, and settings are stored and logged. {ADVICE}")
        refuse_credentials(inner, inner_place)
    for inner in value if isinstance(value, list | tuple) else ():
        refuse_credentials(inner, place)
