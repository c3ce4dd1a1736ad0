"""The command that tries settings side by side."""

from typing import Annotated

from typer import Argument

from anialign import workspace
from anialign.tasks.runtime.interruption import interruptible


@interruptible()
def sweep(assignments: Annotated[list[str], Argument(metavar="KEY=A,B,…", help="Several keys make a grid.")]) -> None:
    """In a workspace: train with each value on the same candidates, and compare on the validation prompts."""
    from anialign.config.grid import grid
    from anialign.config.params import read_settings
    from anialign.flows.pending_settings import put_back_abandoned
    from anialign.workspace.locking import exclusive_run

    workspace.require_workspace()
    with exclusive_run():
        put_back_abandoned()
        settings = read_settings(workspace.PARAMS)
        trials = grid(settings, assignments)
        from anialign.flows.sweeping import sweep_table

        print(sweep_table(settings, trials))


COMMANDS = (sweep,)
