"""How a finished run stands, in words, for the terminal and for Prefect."""

from contextlib import suppress
from textwrap import indent

from anialign import workspace
from anialign.errors import RunError
from anialign.io.files import read_json
from anialign.reports.summary import summary
from anialign.tasks.runtime.delivery import reaching_mlflow
from anialign.tasks.runtime.links import mlflow_address, version_links, version_page
from anialign.workspace.registry import ALIAS, GENERATOR_NAME, REWARD_NAME, Registered


def outcome(registered: bool, for_the_record: bool = False) -> str:
    """Return the evaluation's summary. `registered` says whether the run went on to the `register` stage.

    A text `for_the_record` is read later, when the champion may be another, so it speaks of the past.
    """
    evaluation = read_json(workspace.EVALUATION)
    if not (registered and evaluation["promoted"]):
        return summary(evaluation)
    try:
        number, champion = registered_versions()
    except RunError as error:
        return f"{summary(evaluation)}\nThe {ALIAS} is unknown. {error}"
    holder = f"version {champion}" if champion else "no version"
    if for_the_record:
        standing = f"It is version {number} of {GENERATOR_NAME}. When this run ended, {holder} was the {ALIAS}."
    elif number == champion:
        standing = f"{evaluation['promoted'].upper()} is promoted: version {number} of {GENERATOR_NAME} is the {ALIAS}."
    else:
        standing = f"It is version {number} of {GENERATOR_NAME}, but {holder} is the {ALIAS}. See `anialign promote`."
    return f"{summary(evaluation)}\n{standing}"


def outcome_markdown(registered: bool) -> str:
    """Return the outcome for a run's page in Prefect, with links to the version and its report in MLflow."""
    # Indented, it is shown as it is written, whatever a plug-in is called.
    parts = [indent(outcome(registered, for_the_record=True), "    ")]
    versions, address = read_json(workspace.REGISTRATION) if registered else {}, mlflow_address()
    for name in (GENERATOR_NAME, REWARD_NAME):
        if name in versions:
            number = versions[name]["version"]
            parts.append(f"[{name}, version {number}]({address}/{version_page(name, number)})")
        if name == GENERATOR_NAME and name in versions:
            with suppress(RunError), reaching_mlflow() as client:
                parts[-1] += f": {version_links(client, client.get_model_version(name, str(number)), address)}"
    return "\n\n".join([*parts, "The report is also in the workspace, at:", f"    {workspace.REPORT_PAGE.resolve()}"])


def registered_versions() -> tuple[int, int | None]:
    """Return the version of the workspace's adapter and that of the champion, which can change between runs."""
    with reaching_mlflow():
        champion = Registered(GENERATOR_NAME).champion()
    return read_json(workspace.REGISTRATION)[GENERATOR_NAME]["version"], champion and int(champion.version)
