"""Commands that collect people's judgements."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from anialign import workspace
from anialign.cli.datasets import dataset
from anialign.cli.workspaces import settings_for

RaterName = Annotated[str, Option(metavar="NAME", help="A name that `anialign dataset raters` lists.")]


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
    """In a workspace: rate clips, choose between takes, or vote in the blind study, in a browser."""
    from anialign.annotation.items import Study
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


@dataset.command()
def raters(as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False) -> None:
    """In a workspace: show each rater's progress, speed and agreement."""
    from anialign.annotation.raters import list_raters, raters_text

    workspace.require_workspace()
    listed = list_raters(settings_for(Path(), None))
    print(json.dumps(list(map(asdict, listed)), indent=1) if as_json else raters_text(listed))


@dataset.command()
def remove(rater: RaterName) -> None:
    """In a workspace: leave out a rater's answers and imported rows. Nothing is deleted, and `restore` undoes it."""
    from anialign.annotation.raters import set_removed

    workspace.require_workspace()
    print(set_removed(rater, True, settings_for(Path(), None)))


@dataset.command()
def restore(rater: RaterName) -> None:
    """In a workspace: let a removed rater's answers and imported rows count again."""
    from anialign.annotation.raters import set_removed

    workspace.require_workspace()
    print(set_removed(rater, False, settings_for(Path(), None)))


COMMANDS = (rate,)
