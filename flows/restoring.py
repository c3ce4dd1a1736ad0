"""Rebuilds the workspace that made a registered version, from the version's run and DVC's stores."""

import shutil
from contextlib import chdir, suppress
from pathlib import Path

from dvc.exceptions import DvcException

from anialign import workspace
from anialign.errors import UserError
from anialign.flows.graph import repository
from anialign.flows.layout import lay_out_workspace
from anialign.flows.preparation import prepare_run
from anialign.params import read_settings
from anialign.progress import say
from anialign.registry import Registered


def restore_workspace(model: Registered, number: str, folder: Path) -> None:
    """The data and the stages' outputs come from this workspace's DVC cache, and from the remote if there is one."""
    version, stores = model.version(number), []
    saved = Path(model.client.download_artifacts(version.run_id, "workspace"))
    if workspace.is_workspace():
        with repository() as repo:
            stores.append({"url": str(Path(repo.cache.local_cache_dir).resolve())})
            if remote := repo.config["core"].get("remote"):
                stores.append(dict(repo.config["remote"][remote]))
    shutil.copytree(saved, folder, dirs_exist_ok=True)
    with chdir(folder):
        lay_out_workspace()
        for store in stores:
            with repository({"remote": {"origin": store}}) as repo, suppress(DvcException):
                repo.pull(remote="origin", allow_missing=True)
        if not workspace.DATA.is_dir():
            raise UserError(
                f"{folder} has the version's settings, but its data is in no DVC cache or remote known here. "
                "Run this in the workspace that made it; or, in the new one, add the remote and run `dvc pull`."
            )
        prepare_run(read_settings(workspace.PARAMS))
    say(f"anialign at {version.tags['commit']} made it. With other code, `anialign run` repeats what that changes.")
