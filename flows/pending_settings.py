"""A run's settings stay in params.yaml only if the run finishes. Until then, a note in `.work/` can take them back.

Run as a module, this takes back the settings of the killed process whose token is its argument.
"""

import json
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from filelock import FileLock

from anialign import workspace
from anialign.config.params import differences, read_edited_settings, read_settings, values, with_values, write_settings
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.io.files import read_json, write_json, write_text
from anialign.io.progress import say
from anialign.workspace.processes import run_if_killed

NOTE = workspace.WORK / "pending-settings.json"
LOCK = workspace.WORK / "pending-settings.lock"
TOKEN = uuid.uuid4().hex


@contextmanager
def kept_if_finished(settings: Settings, tell: Callable[[str], None] = say) -> Iterator[None]:
    """Write the settings to params.yaml, and put the earlier ones back unless the block ends well."""
    stored = read_settings(workspace.PARAMS) if workspace.PARAMS.exists() else settings
    changes, earlier = differences(stored, settings), values(stored)
    with run_if_killed(sys.executable, "-m", __name__, TOKEN) if changes else nullcontext():
        try:
            if changes:
                note = {
                    "token": TOKEN,
                    "text": workspace.PARAMS.read_bytes().decode(),
                    "changes": {name: [earlier[name], value] for name, value in changes.items()},
                }
                with FileLock(LOCK):
                    write_json(NOTE, note)
                    write_settings(workspace.PARAMS, settings)
                    write_json(NOTE, note | {"written": workspace.PARAMS.read_bytes().decode()})
            yield
        except BaseException:
            if changes:
                _put_back(lambda token: token == TOKEN, tell)
            raise
        if changes:
            NOTE.unlink(missing_ok=True)


def put_back_abandoned(tell: Callable[[str], None] = say) -> None:
    """Take back the settings of a run that could not, as after a power cut. The caller holds the workspace's lock."""
    _put_back(lambda token: token != TOKEN, tell)


def adopt_abandoned() -> None:
    """Let the settings of such a run stand, since the caller has read them and writes them as its own."""
    with FileLock(LOCK):
        if NOTE.exists() and read_json(NOTE)["token"] != TOKEN:
            NOTE.unlink()


def _put_back(is_meant: Callable[[str], bool], tell: Callable[[str], None]) -> None:
    with FileLock(LOCK):
        if not NOTE.exists() or not is_meant((note := read_json(NOTE))["token"]):
            return
        try:
            present = read_edited_settings(workspace.PARAMS)
            # A setting with a third value has been edited since, and is the user's.
            undone = {name: old for name, (old, new) in note["changes"].items() if values(present).get(name) == new}
            if workspace.PARAMS.read_bytes().decode() == note.get("written"):
                write_text(workspace.PARAMS, note["text"])
            elif undone:
                write_settings(workspace.PARAMS, with_values(present, undone, workspace.PARAMS.name))
        except UserError as error:
            tell(f"An unfinished run's settings cannot be put back yet, and the next run tries again. {error}")
            return
        NOTE.unlink()
    if undone:
        listed = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in undone.items())
        tell(f"The run did not finish, so params.yaml is back at {listed}. To go on, give the same settings again.")


if __name__ == "__main__":
    _put_back(lambda token: token == sys.argv[1], say)
