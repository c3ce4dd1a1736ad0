"""The rubric is the workspace's wording of the six dimensions."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError

from anialign import workspace
from anialign.config.dimensions import DIMENSIONS
from anialign.errors import UserError


class Wording(BaseModel):
    title: str = ""
    guide: str = ""
    marks: list[str] = []
    """These say what a mark means, from worst to best, and are spread evenly over the scale."""


Rubric = dict[str, dict[str, Wording]]
"""A rubric has a wording for each dimension and language."""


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
    return {name: f"{texts['en'].title.rstrip(':')}: {texts['en'].guide}" for name, texts in read_rubric().items()}


def mark_labels(scale: Sequence[float]) -> list[str]:
    """Return the marks that raters choose from, worst first.

    A scale whose marks cannot each have a key is asked as 1 to 5. Scores are stored from 0 to 1 either way.
    """
    low, high = scale
    fits = low.is_integer() and high.is_integer() and 0 <= low < high - 1 and high <= 10
    return [str(mark) for mark in (range(int(low), int(high) + 1) if fits else range(1, 6))]
