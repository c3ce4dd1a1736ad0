"""The workspace's own wording of the six dimensions."""

import shutil
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from anialign import workspace
from anialign.dimensions import DIMENSIONS
from anialign.errors import UserError

Rubric = dict[str, dict[str, dict[str, str]]]
"""By dimension and language: a `title` and a `guide`."""


def read_rubric() -> Rubric:
    """A dimension that is taken out of the file is not asked."""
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
