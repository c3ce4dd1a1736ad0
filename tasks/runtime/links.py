"""Links into MLflow's pages, for a version's description, Prefect's verdict and `anialign up`."""

import os
from typing import Any

from anialign import workspace
from anialign.errors import without_passwords
from anialign.workspace.registry import REWARD_NAME

USUAL_ADDRESS = "http://127.0.0.1:5000"


def mlflow_address() -> str:
    """Return where a browser finds MLflow: at the team's server, or where `anialign up` last served it."""
    if (named := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        return without_passwords(named).rstrip("/")
    return workspace.MLFLOW_ADDRESS.read_text() if workspace.MLFLOW_ADDRESS.exists() else USUAL_ADDRESS


def runs_page(experiment: str) -> str:
    return f"#/experiments/{experiment}/runs"


def version_page(name: str, number: object) -> str:
    return f"#/models/{name}/versions/{number}"


def version_links(client: Any, version: Any, address: str = "") -> str:
    """Return Markdown links to what stands behind a version of the generator. Within MLflow, no address is needed."""

    def page(run: str) -> str:
        return f"{runs_page(client.get_run(run).info.experiment_id)}/{run}"

    # A version that is judged again, on new votes say, leads to its newest report.
    files = f"{page(version.tags.get('evaluation_run', version.run_id))}/artifacts"
    links = {
        "Report": f"{files}/report.html",
        "Sample clips": f"{files}/samples",
        "Settings": f"{files}/workspace/params.yaml",
        **({"Training run": page(run)} if (run := version.tags.get("training_run")) else {}),
        "Reward model": version_page(REWARD_NAME, version.tags["reward_version"]),
    }
    return " · ".join(f"[{title}]({address}{'/' * bool(address)}{link})" for title, link in links.items())
