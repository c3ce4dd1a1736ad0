"""Commands that collect people's judgements."""

from pathlib import Path
from typing import Annotated

from typer import Option

from anialign import workspace
from anialign.cli.workspaces import settings_for


def rate(
    host: Annotated[str, Option(help="Any other than loopback makes the page ask for a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8800,
    variants: Annotated[
        tuple[str, str] | None,
        Option(help="The two that Compare sets against each other. Default: baseline, and finetune.algorithm's."),
    ] = None,
    pairs: Annotated[int, Option(min=1, help="The most pairs in Compare.")] = 500,
    votes: Annotated[int, Option(min=1, help="Votes wanted on each of them.")] = 3,
    simulated: Annotated[bool, Option("--simulated", help="Mark every answer as no person's.")] = False,
) -> None:
    """In a workspace: rate clips, pick among candidates, or vote in the blind study, in a browser."""
    from anialign.annotation.modes import Study
    from anialign.annotation.server import serve
    from anialign.models.algorithms import name_of
    from anialign.tasks.runtime.outputs import restore_store

    workspace.require_workspace()
    restore_store()
    settings = settings_for(Path(), None)
    serve(
        settings,
        Study(variants or ("baseline", name_of(settings.finetune.algorithm)), pairs, votes),
        host,
        port,
        simulated,
    )


COMMANDS = (rate,)
