"""Makes the working directory a workspace, and readies it for a run."""

import re
import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from anialign import workspace
from anialign.config.environment import apply_defaults
from anialign.config.params import read_settings, settings_text, write_settings
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.flows.data_version import record_data_version
from anialign.flows.graph import Stage, out_of_date
from anialign.flows.layout import lay_out_workspace
from anialign.flows.pending_settings import adopt_abandoned
from anialign.flows.pinned_dvc import pinned_params
from anialign.flows.upgrade import repeated_work, upgrade_workspace
from anialign.io.files import write_text
from anialign.io.progress import say
from anialign.tasks.code import as_yaml, code_hashes
from anialign.tasks.runtime.idle import is_idle
from anialign.tasks.runtime.outputs import restore_store
from anialign.workspace.processes import is_dvc


def create_workspace(settings: Settings) -> None:
    """Add whatever a workspace lacks. Settings that no run could start with are refused before they are written."""
    code_hashes(settings)
    adopt_abandoned()
    write_settings(workspace.PARAMS, settings)
    lay_out_workspace()
    upgrade_workspace()
    workspace.DATA.mkdir(exist_ok=True)
    prepare_run(read_settings(workspace.PARAMS))


def prepare_run(settings: Settings, tell: Callable[[str], None] = say) -> None:
    """Write the settings, and bring up to date what DVC compares the last run with."""
    # First, since hashing a model takes minutes, in which the user may edit the file.
    write_settings(workspace.PARAMS, settings)
    _prepare_files(settings, tell)
    record_data_version()


def planned(settings: Settings, stages: list[Stage]) -> dict[str, str]:
    """Return the stages that these settings would run, with the reasons. The user's params.yaml is not written."""
    if not workspace.PARAMS.exists():
        write_settings(workspace.PARAMS, Settings())
    with tempfile.TemporaryDirectory() as folder:
        # With its time, which `anialign status` takes for that of the last run.
        kept = shutil.copy2(workspace.CODE_HASHES, folder) if workspace.CODE_HASHES.exists() else None
        try:
            _prepare_files(settings)
            with pinned_params(settings_text(workspace.PARAMS, settings)):
                return out_of_date([stage for stage in stages if not is_idle(stage.name, settings)])
        finally:
            # A kill before this does no harm, since every run writes the hashes afresh.
            if kept:
                shutil.copy2(kept, workspace.CODE_HASHES)


def _prepare_files(settings: Settings, tell: Callable[[str], None] = say) -> None:
    workspace.tracking_uri()
    hashes = code_hashes(settings)
    if not workspace.DATA.is_dir():
        raise UserError(f"There is no {workspace.DATA}/. Fetch it with `dvc pull`, or start afresh: `anialign init .`.")
    for warning in repeated_work(hashes):
        tell(warning)
    write_text(workspace.CODE_HASHES, as_yaml(hashes))
    shutil.rmtree(workspace.CLAIMS, ignore_errors=True)
    _remove_partial_files()
    _remove_dead_dvc_lock()
    restore_store()
    if workspace.answer_log().exists():
        from anialign.data.answers import AnswerLog

        AnswerLog(workspace.answer_log(), workspace.ANSWERS).synchronised()


def identity() -> str:
    """Return the name that tells this workspace from others on a team's servers, and survives a move."""
    path = workspace.WORK / "identity"
    if not path.exists():
        write_text(path, uuid.uuid4().hex[:12])
    return path.read_text()


def _remove_partial_files() -> None:
    """Delete what a killed stage was writing."""
    for folder in (workspace.ARTIFACTS, workspace.REPORTS, workspace.SAMPLES, workspace.CHECKPOINTS):
        for path in [path for depth in ("", "*/", "*/*/") for path in folder.glob(f"{depth}.partial-*")]:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def _remove_dead_dvc_lock() -> None:
    """Delete a killed DVC's lock. DVC takes any process with the holder's id for the holder, even a zombie."""
    lock = Path(".dvc/tmp/rwlock")
    if lock.exists() and not any(is_dvc(int(pid)) for pid in re.findall(r'"pid": (\d+)', lock.read_text())):
        lock.unlink()


def configure_prefect() -> None:
    """Set Prefect's defaults. Call this before Prefect is imported, since it reads its settings then."""
    workspace.WORK.mkdir(exist_ok=True)
    defaults = {
        "PREFECT_HOME": str(workspace.on_local_disk(workspace.WORK / "prefect")),
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "true",
        # The first start builds the database, which a busy machine does not finish in the default 20 s.
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
        "PREFECT_WORKER_QUERY_SECONDS": "2",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    }
    apply_defaults(defaults)
