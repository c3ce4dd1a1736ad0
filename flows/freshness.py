"""Tells in a second what a run would have to do. `anialign run --dry-run` also hashes code, weights and outputs."""

import sqlite3
from contextlib import closing
from pathlib import Path

from anialign import workspace
from anialign.config.params import settings_text
from anialign.config.settings import Settings, flatten
from anialign.flows.graph import changed_at_a_glance
from anialign.flows.pinned_dvc import pinned_params
from anialign.tasks.runtime.idle import is_idle


def changed_stages(settings: Settings) -> dict[str, str]:
    """Return the stages with work to do whose own inputs have changed, in running order, each with its reason."""
    with pinned_params(settings_text(workspace.PARAMS, settings)):
        reasons = changed_at_a_glance()
    copied = workspace.ANSWERS.read_bytes().count(b"\n") - 1 if workspace.ANSWERS.exists() else 0
    if len(logged_answers()) > copied:
        reasons = {"validate": "there are new answers"} | reasons
    return {name: reason for name, reason in reasons.items() if not is_idle(name, settings)}


def logged_answers() -> list[str]:
    """Return the content of each row in the raters' database, as JSON. It can be ahead of its copy in `data/`."""
    if not (database := workspace.answer_log()).exists():
        return []
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        return [content for (content,) in connection.execute("SELECT content FROM answers")]


def code_is_newer(settings: Settings) -> bool:
    """Whether anialign, or a plug-in that lies in the workspace, has been written to since a run last hashed it."""
    if not workspace.CODE_HASHES.exists():
        return True
    references = (value for _, value in flatten(settings.model_dump()) if isinstance(value, str) and ":" in value)
    packages = {name for reference in references if (name := reference.split(":")[0].split(".")[0]).isidentifier()}
    sources = [
        *workspace.PACKAGE.rglob("*.py", recurse_symlinks=True),
        *(file for name in packages for pattern in (f"{name}.py", f"{name}/**/*.py") for file in Path().glob(pattern)),
    ]
    return max(file.stat().st_mtime for file in sources) > workspace.CODE_HASHES.stat().st_mtime
