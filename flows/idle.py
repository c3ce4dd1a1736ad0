"""Brings idle stages up to date in this process, without a word. Starting DVC and Python for each takes seconds."""

import io
from contextlib import redirect_stderr
from importlib import import_module

from anialign import workspace
from anialign.config.params import read_settings
from anialign.flows.graph import Stage, repository
from anialign.flows.pinned_dvc import pinned_params
from anialign.tasks.runtime.idle import is_idle


def finish_if_idle(stage: Stage) -> bool:
    """Return whether the stage is idle, in which case its empty result is now written and recorded."""
    params, settings = workspace.PARAMS.read_text(encoding="utf-8"), read_settings(workspace.PARAMS)
    if not is_idle(stage.name, settings):
        return False
    part, *item = stage.name.split("@")
    with pinned_params(params), repository() as repo:
        declared = repo.stage.get_target(stage.name)
        # What the user has made of a stage in dvc.yaml is for DVC to follow.
        if declared.frozen or declared.cmd != " ".join(["anialign stage", part, *item]):
            return False
        with repo.lock:
            is_due = bool(declared.status())
        if is_due:
            with redirect_stderr(io.StringIO()):
                import_module(f"anialign.tasks.{part}").run(settings, *item)
            repo.commit(stage.name, force=True)
    return True
