"""How a finished run stands, in words, for the terminal and for Prefect."""

from anialign import workspace
from anialign.files import read_json
from anialign.registry import ALIAS, GENERATOR_NAME
from anialign.report.summary import summary


def outcome(registered: bool) -> str:
    """Return the evaluation's summary. `registered` says whether the run went on to the `register` stage."""
    evaluation = read_json(workspace.EVALUATION)
    if registered and evaluation["promoted"] and not read_json(workspace.REGISTRATION)[GENERATOR_NAME][ALIAS]:
        return f"{summary(evaluation)}\nThe registry has not made it the champion, though. `anialign promote` says why."
    return summary(evaluation)
