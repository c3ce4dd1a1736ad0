"""Our errors as Prefect's states, and back. A returned state shows its message; a raised error shows a traceback."""

import logging
from collections.abc import Callable
from functools import wraps

from prefect import get_run_logger
from prefect.exceptions import CancelledRun, CrashedRun, FailedRun
from prefect.states import Cancelled, Completed, Failed, State

from anialign.errors import Interrupted, RunError, UserError
from anialign.io.progress import say
from anialign.tasks.runtime.interruption import STOPPED

REFUSED = "Refused"
# On a worker, Prefect raises one of these for a returned state, and would log its traceback on the run's page.
logging.getLogger("prefect.flow_runs").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], CancelledRun | CrashedRun | FailedRun))
)


def ends_in_state[**Parameters](work: Callable[Parameters, State | None]) -> Callable[Parameters, State]:
    """Wrap the function of a flow or a task, so that it returns a state for each error that needs no traceback."""

    @wraps(work)
    def ending(*arguments: Parameters.args, **options: Parameters.kwargs) -> State:
        try:
            return work(*arguments, **options) or Completed()
        except (Interrupted, KeyboardInterrupt) as error:
            return Cancelled(message=str(error) or STOPPED)
        except UserError as error:
            return Failed(name=REFUSED, message=str(error))
        except RunError as error:
            return Failed(message=str(error))

    return ending


def raise_for_state(state: State) -> None:
    """Raise the error that a finished flow's or task's state stands for, if any."""
    if state.is_cancelled():
        raise Interrupted(state.message)
    if state.name == REFUSED:
        raise UserError(state.message)
    if not state.is_completed():
        # An error that no one foresaw keeps its traceback.
        error = getattr(state.data, "result", state.data)
        raise error if isinstance(error, Exception) else RunError(state.message)


def report(message: str) -> None:
    """Say the message in the terminal and on the run's page."""
    get_run_logger().info(message)
    say(message)
