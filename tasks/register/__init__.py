"""Stage: register the reward and the adapter in MLflow, and move `champion` where it is earned."""

import warnings
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import infer_signature

from anialign import workspace
from anialign.config.dimensions import OVERALL
from anialign.config.settings import Settings
from anialign.io.cache import folder_digest
from anialign.io.files import read_json, write_json
from anialign.io.formats import read_manifest
from anialign.io.progress import say
from anialign.models.algorithms import slot_of
from anialign.models.evaluation.gate import LOST, UNDECIDED
from anialign.models.generators.spec import GeneratorSpec, adapter_content
from anialign.models.hub import SUFFIXES
from anialign.reports.summary import interval_text, verdict
from anialign.tasks.register.generator_model import OPTIONS
from anialign.tasks.register.reward_gate import judge_reward
from anialign.tasks.runtime.delivery import delivered_run, reaching_mlflow
from anialign.tasks.runtime.inputs import sampler_used
from anialign.tasks.runtime.links import version_links
from anialign.tasks.runtime.tracking import log_figures, log_files, log_text, origin, tracked
from anialign.workspace.registry import ALIAS, CODE_TAG, GENERATOR_NAME, MODEL_FILES, REWARD_NAME, Registered

# Recorded with each model. anialign itself is left out: that name on a package index is not this project.
LIBRARIES = ("decord2", "diffusers", "mlflow", "open_clip_torch", "peft", "torch", "transformers")
SAMPLE_PROMPTS = 4


def run(settings: Settings) -> None:
    with reaching_mlflow():
        _register(settings)


def _register(settings: Settings) -> None:
    registered = {REWARD_NAME: _register_reward(settings)}
    adapter = read_manifest(workspace.ADAPTERS / slot_of(settings.finetune.algorithm), "adapter")
    if not adapter["empty_because"]:
        registered[GENERATOR_NAME] = _register_generator(settings, adapter, registered[REWARD_NAME]["version"])
    elif workspace.PROMPTS.exists():
        say(f"No adapter to register: {adapter['empty_because']}.")
    write_json(workspace.REGISTRATION, registered)


def _register_reward(settings: Settings) -> dict[str, Any]:
    report = read_json(workspace.REWARD_REPORT)
    with tracked(REWARD_NAME, settings) as journal:
        log_figures(report["dimensions"] | {OVERALL: report.get(OVERALL)})
        log_files(workspace.REWARD_REPORT)
        model = Registered(REWARD_NAME)
        number = _version(
            model,
            delivered_run(journal),
            {"reward": workspace.REWARD},
            folder_digest(workspace.REWARD, SUFFIXES),
        )
        model.tag(number, ratings=report["ratings"])
        champion = model.champion()
        found = judge_reward(str(champion.version) if champion and str(champion.version) != number else None)
        log_figures({"pair_accuracy": found.pair_accuracy, "pairs": found.pairs})
        if found.pairs:
            model.tag(number, pair_accuracy=f"{found.pair_accuracy:.1%} of {found.pairs} unseen pairs")
        # Programs load the champion by its alias, and too little evidence for it is no evidence against it.
        return _judge(model, number, found.objections, may_depose=False)


def _register_generator(settings: Settings, adapter: Mapping[str, Any], reward_version: int) -> dict[str, Any]:
    folder, evaluation = workspace.ADAPTERS / slot_of(settings.finetune.algorithm), read_json(workspace.EVALUATION)
    used = {"finetune": adapter["tuning"], **sampler_used(GeneratorSpec(settings.generator).sampler)}
    with tracked(GENERATOR_NAME, settings, used) as journal:
        results = evaluation["variants"].get(adapter["objective"], {})
        log_figures(results)
        _log_evidence(folder, adapter["objective"])
        model = Registered(GENERATOR_NAME)
        run = model.client.get_run(delivered_run(journal))
        number = _version(model, run.info.run_id, {"adapter": folder}, adapter_content(folder))
        model.tag(
            number,
            algorithm=adapter["objective"],
            verdict=evaluation["verdict"],
            reward_version=str(reward_version),
            ratings=read_json(workspace.REWARD_REPORT)["ratings"],
            confirmed_by_people=_confirmation(results.get("human", {}).get("baseline")),
            reward_gain=interval_text(results.get("reward_gain")),
            evaluation_run=run.info.run_id,
        )
        finished = f"tags.adapter = '{adapter.get('key')}' and status = 'FINISHED'"
        for training in model.client.search_runs([run.info.experiment_id], finished, max_results=1):
            model.tag(number, training_run=training.info.run_id)
        description = [
            verdict(evaluation),
            version_links(model.client, model.version(number)),
            f"To restore the workspace that made it: `anialign restore {number} DIR`",
        ]
        model.client.update_model_version(GENERATOR_NAME, number, "\n\n".join(description))
        reasons, champion = list(evaluation["reasons"]), model.champion()
        if champion and str(champion.version) not in (number, evaluation.get("champion")):
            reasons.append(f"version {champion.version} has become the champion since; run `dvc repro -f -s champion`")
        # Votes belong to clips, and another sampler makes other clips. The adapter has still lost.
        if results.get("human"):
            model.tag(number, lost_study=next((reason for reason in reasons if LOST in reason), ""))
        elif lost := model.version(number).tags.get("lost_study"):
            reasons.append(lost)
        # Too little evidence for a champion is no evidence against it.
        may_depose = evaluation["verdict"] != UNDECIDED or any(LOST in reason for reason in reasons)
        return _judge(model, number, reasons, may_depose)


def _log_evidence(adapter: Path, judged: str) -> None:
    for path in (workspace.EVALUATION, workspace.REPORT_PAGE, adapter / "history.json"):
        log_files(path)
    for number, case in enumerate(read_json(workspace.TEST_CLIPS)[:SAMPLE_PROMPTS]):
        log_text(case["prompt"], "prompt.txt", f"samples/prompt-{number}")
        for variant in ("baseline", judged):
            if (clip := Path(case["clips"][variant][0])).exists():
                log_files(clip, f"samples/prompt-{number}/{variant}")
    # With DVC's cache or remote, these are enough to rebuild the workspace.
    for path in (
        workspace.GRAPH,
        workspace.LOCK,
        workspace.PARAMS,
        workspace.DATA_VERSION,
        *workspace.REPORTS.glob("*.json"),
    ):
        log_files(path, Path("workspace", path).parent.as_posix())


def _confirmation(study: Mapping[str, Any] | None) -> str:
    if not study or study["simulated"]:
        return "no: no person has voted on it"
    outcome = f"{study['win']:.0%} wins and {study['loss']:.0%} losses in {study['votes']} votes"
    return f"yes: {outcome}" if (study["score"]["low"] or 0) > 0.5 else f"no: {outcome}"


def _version(model: Registered, run: str, files: Mapping[str, Path], content: str) -> str:
    """Register the files, and return the version's number. The same content never makes a second version."""
    if known := model.client.search_model_versions(f"name = '{model.name}' and tags.content = '{content}'"):
        return str(known[0].version)
    with mlflow.start_run(run), warnings.catch_warnings():
        # MLflow would run the model on an example, which takes a GPU and minutes.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        logged = mlflow.pyfunc.log_model(
            name=model.name,
            python_model=str(MODEL_FILES[model.name]),
            artifacts={key: str(path) for key, path in files.items()},
            # MLflow drops the `params` of `predict` that the signature does not list.
            signature=infer_signature(params=OPTIONS) if model.name == GENERATOR_NAME else None,
            pip_requirements=[f"{library}=={version(library)}" for library in LIBRARIES],
        )
    return str(
        mlflow.register_model(logged.model_uri, model.name, tags={"content": content, **CODE_TAG, **origin()}).version
    )


def _judge(model: Registered, number: str, objections: list[str], may_depose: bool = True) -> dict[str, Any]:
    if why_not := model.judge(number, objections, may_depose):
        standing = f"not the {ALIAS}; {why_not}"
    else:
        standing = f"still the {ALIAS}, though {'; '.join(objections)}" if objections else ALIAS
    say(f"{model.name} version {number}: {standing}.")
    return {"version": int(number), ALIAS: not why_not}
