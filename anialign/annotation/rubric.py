"""The rubric is the workspace's wording of the six dimensions."""

import shutil
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS
from anialign.errors import UserError

Rubric = dict[str, dict[str, dict[str, str]]]
"""A rubric has a `title` and a `guide` for each dimension and language."""


def read_rubric() -> Rubric:
    """Return the workspace's rubric, copying the default in if there is none. A dimension left out is not asked."""
    if not workspace.RUBRIC.exists():
        shutil.copyfile(Path(__file__).with_name("rubric.yaml"), workspace.RUBRIC)
    try:
        rubric = TypeAdapter(Rubric).validate_python(YAML(typ="safe").load(workspace.RUBRIC))
    except (YAMLError, ValidationError) as error:
        raise UserError(f"{workspace.RUBRIC}: it cannot be read. Delete it to start afresh.\n{error}") from error
    for name, texts in rubric.items():
        if name not in DIMENSIONS or "en" not in texts:
            raise UserError(f"{workspace.RUBRIC}: {name} must be one of {', '.join(DIMENSIONS)}, with an `en` text.")
    return rubric


def rubric_questions() -> dict[str, str]:
    """Return each dimension's title and guide as one line of English."""
    return {name: " ".join(texts["en"].values()) for name, texts in read_rubric().items()}
