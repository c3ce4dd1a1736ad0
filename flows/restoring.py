"""Rebuilds the workspace that made a registered version, from the version's run and DVC's stores."""

import shutil
from contextlib import chdir, suppress
from pathlib import Path

from dvc.exceptions import DvcException

from anialign import workspace
from anialign.config.params import read_settings
from anialign.errors import UserError
from anialign.flows.graph import repository
from anialign.flows.layout import lay_out_workspace
from anialign.flows.preparation import prepare_run
from anialign.flows.upgrade import upgrade_workspace
from anialign.io.progress import say
from anialign.workspace.registry import Registered


def restore_workspace(model: Registered, number: str, folder: Path) -> None:
    """Rebuild a version's workspace. Data and outputs come from this one's DVC cache, and from any default remote."""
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
        upgrade_workspace()
        prepare_run(read_settings(workspace.PARAMS))
    say(f"anialign at {version.tags['commit']} made it. With other code, `anialign run` repeats what that changes.")
