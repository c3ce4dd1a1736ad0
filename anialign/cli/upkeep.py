"""Commands that say where a workspace stands, and free its disk."""

from typing import Annotated

from typer import Option

from anialign import workspace


def status() -> None:
    """In a workspace: show its data, reward, champion, stages that are out of date, disk, and what to do next."""
    from anialign.config.params import read_settings
    from anialign.flows.status import status_screen

    workspace.require_workspace()
    print(status_screen(read_settings(workspace.PARAMS)))


def clean(
    yes: Annotated[bool, Option("--yes", help="Delete the files. Without this, they are only shown.")] = False,
) -> None:
    """In a workspace: show the files that no result, answer or registered version needs, and delete them."""
    from anialign.config.params import read_settings
    from anialign.workspace.locking import exclusive_run

    workspace.require_workspace()
    with exclusive_run():
        from anialign.flows.cleaning import find_spare

        spare = find_spare(read_settings(workspace.PARAMS))
        print(spare.described(), flush=True)
        if yes:
            spare.delete()
    if spare.every_file:
        print("They are deleted." if yes else "Nothing is deleted yet. To delete them: anialign clean --yes")


COMMANDS = (status, clean)
