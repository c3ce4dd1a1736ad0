"""Stage: register the reward and the GAPO adapter in MLflow, and move `champion` where it is earned."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow

from anialign import workspace
from anialign.cache import folder_digest
from anialign.files import digest, read_json, write_json
from anialign.formats import read_manifest
from anialign.models.generator.source import Source, adapter_loras, lora_digests
from anialign.models.hub import SUFFIXES
from anialign.progress import say
from anialign.registry import ALIAS, GENERATOR_NAME, REWARD_NAME
from anialign.settings import Settings
from anialign.tasks.sampling import sampler_used
from anialign.tasks.tracking import log_figures, tracked

# Recorded with each model. anialign itself is left out: that name on a package index is not this project.
LIBRARIES = ("decord2", "diffusers", "mlflow", "open_clip_torch", "peft", "torch", "transformers")


def run(settings: Settings) -> None:
    registered = {REWARD_NAME: _register_reward(settings)}
    adapter = read_manifest(workspace.ADAPTERS / "gapo", "adapter")
    if adapter["empty_because"]:
        say(f"No adapter to register: {adapter['empty_because']}.")
    else:
        registered[GENERATOR_NAME] = _register_generator(settings, adapter, registered[REWARD_NAME]["version"])
    write_json(workspace.REGISTRATION, registered)


def _register_reward(settings: Settings) -> dict[str, Any]:
    report = read_json(workspace.REWARD_REPORT)
    with tracked(REWARD_NAME, settings):
        log_figures(report["dimensions"])
        mlflow.log_artifact(str(workspace.REWARD_REPORT))
        tags = {"content": folder_digest(workspace.REWARD, SUFFIXES), "ratings": report["ratings"]}
        objections = [] if report["ratings"] != "none" else ["no ratings stand behind it"]
        return _register(REWARD_NAME, "reward", {"reward": workspace.REWARD}, tags, objections)


def _register_generator(settings: Settings, adapter: Mapping[str, Any], reward_version: int) -> dict[str, Any]:
    folder, evaluation = workspace.ADAPTERS / "gapo", read_json(workspace.EVALUATION)
    used = {"finetune": adapter["tuning"], **sampler_used(Source(settings.generator).sampler)}
    with tracked(GENERATOR_NAME, settings, used):
        log_figures(evaluation["variants"].get("gapo", {}))
        for path in (workspace.EVALUATION, workspace.REPORT_PAGE, workspace.PARAMS, folder / "history.json"):
            mlflow.log_artifact(str(path))
        tags = {
            "content": digest(lora_digests(adapter_loras(folder)), adapter["base"]),
            "reward_version": str(reward_version),
            "ratings": read_json(workspace.REWARD_REPORT)["ratings"],
        }
        return _register(GENERATOR_NAME, "generator", {"adapter": folder}, tags, evaluation["reasons"])


def _register(
    name: str,
    module: str,
    files: Mapping[str, Path],
    tags: dict[str, str],
    objections: list[str],
) -> dict[str, Any]:
    """The same content never makes a second version."""
    client = mlflow.MlflowClient()
    known = client.search_model_versions(f"name = '{name}' and tags.content = '{tags['content']}'")
    if known:
        number = known[0].version
    else:
        logged = mlflow.pyfunc.log_model(
            name=name,
            python_model=str(workspace.PACKAGE / "tasks" / "registered" / f"{module}.py"),
            artifacts={key: str(path) for key, path in files.items()},
            pip_requirements=[f"{library}=={version(library)}" for library in LIBRARIES],
        )
        number = mlflow.register_model(logged.model_uri, name, tags=tags).version
    gate = "passed" if not objections else "failed: " + "; ".join(objections)
    client.set_model_version_tag(name, number, "gate", gate)
    if not objections:
        client.set_registered_model_alias(name, ALIAS, number)
    elif ALIAS in client.get_model_version(name, number).aliases:
        client.delete_registered_model_alias(name, ALIAS)
    say(f"{name} version {number}: " + (f"not the {ALIAS}; {'; '.join(objections)}." if objections else f"{ALIAS}."))
    return {"version": int(number), ALIAS: not objections}
