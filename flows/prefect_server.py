"""Prefect's server for a workspace. Run as a module, this is the `prefect` command with `queue_sqlite_writers`."""

import subprocess
import sys
from contextlib import AbstractAsyncContextManager
from typing import Any

from prefect.server.api.server import SubprocessASGIServer, create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import set_database_config
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL, get_current_settings

from anialign.workspace.processes import child_environment, die_with_owner


class ImmediateTransactions(AioSqliteConfiguration):
    def begin_transaction(self, session: Any, with_for_update: bool = False) -> AbstractAsyncContextManager[Any]:  # type: ignore[override]
        return super().begin_transaction(session, with_for_update=True)


def queue_sqlite_writers() -> None:
    """Make each transaction wait its turn for SQLite's write lock before it reads.

    Most of Prefect's read first. SQLite refuses such a transaction at once, whatever its time-out, if another has
    written meanwhile. The server then answers 503, and the UI does not try again.
    """
    if (url := PREFECT_API_DATABASE_CONNECTION_URL.value()).startswith("sqlite"):
        set_database_config(ImmediateTransactions(connection_url=url))


def temporary_app() -> Any:
    die_with_owner()
    queue_sqlite_writers()
    return create_app(ephemeral=True, final=True)


class TemporaryServer(SubprocessASGIServer):
    """The server that Prefect starts for a run from the terminal, and stops when the process exits."""

    def _run_uvicorn_command(self) -> subprocess.Popen[Any]:
        options = "--host", "127.0.0.1", "--port", str(self.port), "--log-level", "critical", "--lifespan", "on"
        return subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "--factory", f"{__name__}:temporary_app", *options],
            env=child_environment(**get_current_settings().to_environment_variables(exclude_unset=True)),
            # Out of reach of Ctrl-C, since an interrupted run still has its end to report.
            start_new_session=True,
        )


if __name__ == "__main__":
    from prefect.cli import app

    queue_sqlite_writers()
    app()
