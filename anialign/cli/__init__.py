"""The `anialign` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys

import typer

from anialign.cli import clips, datasets, generation, rating, registry, running, sweeping, upkeep, workspaces
from anialign.config.environment import QUIET, apply_defaults
from anialign.errors import RunError, UserError, shortage
from anialign.io.progress import say

app = typer.Typer(
    help="Align anime image-to-video models with human feedback.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (workspaces, running, sweeping, upkeep, generation, clips, rating, registry):
    for command in module.COMMANDS:
        app.command()(command)
app.add_typer(datasets.dataset, name="dataset")
app.command(hidden=True)(running.stage)


def main() -> None:
    apply_defaults(QUIET)
    # The libraries make millions of lasting objects. Searching them for garbage takes seconds, at import and at exit.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (UserError, RunError) as error:
        say(str(error))
        sys.exit(2 if isinstance(error, UserError) else 1)
    except Exception as error:
        if not (advice := shortage(error)):
            raise
        say(advice)
        sys.exit(1)


def _skip_last_collection() -> None:
    gc.freeze()
    # Triton would list its objects as leaks, in forty lines. This is the last handler to run, so nothing else is lost.
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
