"""The options of the built-in plug-ins `judge` and `remote`, and the checks that every plug-in's options pass."""

import json
import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, ValidationError, field_validator, model_validator

from anialign.config.credentials import refuse_credentials

PLACEHOLDER = re.compile(r"\{(\w+)\}")
# A stored reward names its own server and variable, so it must not be able to name just any of the user's variables.
KEY_VARIABLE = re.compile(r"ANIALIGN_(?:[A-Z0-9_]+_)?KEY")
KEY_VARIABLE_RULE = "it must be the name of an environment variable of the form ANIALIGN_…_KEY"
TRANSPORT = {"key_variable", "batch", "timeout", "retries"}
"""The options that change no score."""


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class ServerOptions(Options):
    url: HttpUrl | None = None
    version: str = ""
    """Any text. A new one discards the cached scores, for when another model answers under the same name."""
    size: int = Field(448, ge=16)
    """Larger pictures are scaled down to this longer side."""
    key_variable: str | None = None
    batch: int = Field(8, ge=1, le=256)
    timeout: float = Field(120, gt=0, le=86400)
    retries: int = Field(4, ge=0, le=20)

    @field_validator("url")
    @classmethod
    def _is_plain(cls, url: HttpUrl | None) -> HttpUrl | None:
        if url and (url.username or url.password or url.query or url.fragment):
            raise ValueError("it must have no credentials, query or fragment. A key goes in key_variable's variable")
        return url

    @field_validator("key_variable")
    @classmethod
    def _is_ours(cls, name: str | None) -> str | None:
        if name is not None and not KEY_VARIABLE.fullmatch(name):
            raise ValueError(KEY_VARIABLE_RULE)
        return name


class Question(Options):
    ask: str = Field(pattern=r"\S")
    expect: bool = True
    """Whether a good clip's answer is yes."""
    weight: float = Field(1, gt=0)

    @model_validator(mode="before")
    @classmethod
    def _written_out(cls, question: Any) -> Any:
        return {"ask": question} if isinstance(question, str) else question

    @field_validator("ask")
    @classmethod
    def _has_known_placeholders(cls, ask: str) -> str:
        if unknown := sorted(set(PLACEHOLDER.findall(ask)) - {"prompt", "image"}):
            raise ValueError(f"{{{unknown[0]}}} stands for nothing. There are {{prompt}} and {{image}}")
        return ask


QUESTIONS = [
    Question(ask='The clip was made for the prompt "{prompt}". Does the action that it describes happen?'),
    Question(ask="Does every character keep the face, hair and clothes that they have in {image}?"),
]


class JudgeOptions(ServerOptions):
    model: str = Field(min_length=1)
    """The name that the server knows it by. Without `url`, a hub id or folder."""
    questions: list[Question] = Field(QUESTIONS, min_length=1)
    frames: int = Field(8, ge=2, le=256)

    @model_validator(mode="after")
    def _has_a_server_for_its_key(self) -> Self:
        if self.key_variable and not self.url:
            raise ValueError("key_variable is set, but there is no url to send the key to")
        return self


class RemoteOptions(ServerOptions):
    url: HttpUrl
    model: str = ""
    """Tells a server with several rewards which one is meant."""
    frames: int | None = Field(None, ge=2)


BUILT_IN_OPTIONS: dict[str, type[ServerOptions]] = {"judge": JudgeOptions, "remote": RemoteOptions}


def checked_options(use: str, options: Any) -> dict[str, Any]:
    """Return a plug-in's options without the null ones. A ValueError names a fault, but no value: it may be a key."""
    if not isinstance(options, Mapping):
        raise ValueError("options must be a mapping of names to values")
    refuse_credentials(options, "options")
    given = {name: value for name, value in options.items() if value is not None}
    try:
        given = json.loads(json.dumps(given, allow_nan=False))
    except TypeError, ValueError:
        raise ValueError("options can hold only text, finite numbers, booleans, lists and mappings") from None
    # For any plug-in, since the key itself is easily pasted here, and `use` may be misspelt.
    if "key_variable" in given and not KEY_VARIABLE.fullmatch(str(given["key_variable"])):
        raise ValueError(f"options.key_variable: {KEY_VARIABLE_RULE}")
    if declared := BUILT_IN_OPTIONS.get(use):
        try:
            declared.model_validate(given)
        except ValidationError as error:
            raise ValueError("; ".join(_explain(problem, declared) for problem in error.errors())) from None
    return given


def _explain(problem: Mapping[str, Any], declared: type[Options]) -> str:
    name = ".".join(map(str, ("options", *problem["loc"])))
    if problem["type"] == "extra_forbidden":
        known = (declared if len(problem["loc"]) == 1 else Question).model_fields
        return f"there is no {name}. There are {', '.join(known)}"
    if problem["type"] == "missing":
        return f"{name} must be set"
    return f"{name}: {problem['ctx']['error'] if problem['type'] == 'value_error' else problem['msg']}"
