"""Stage: sample the baseline and each adapter on the test prompts with the same seeds, compare them, and judge GAPO."""

from collections.abc import Sequence
from typing import Any

from anialign import workspace
from anialign.dataset.records import Prompt, read_split_prompts
from anialign.errors import UserError
from anialign.files import read_json, write_json, write_text, written_whole
from anialign.formats import read_manifest
from anialign.models.comparison import gain
from anialign.models.evaluation.cases import Case
from anialign.models.evaluation.gate import objections
from anialign.models.evaluation.measuring import Measured, measure, takes_of
from anialign.models.evaluation.results import results
from anialign.models.evaluation.study import study_results
from anialign.models.reward.model import RewardModel
from anialign.report.evaluation import evaluation_page
from anialign.report.training import training_section
from anialign.settings import Settings
from anialign.shares import Share
from anialign.tasks.contenders import present_champion, sample_cases
from anialign.tasks.pulled import copy_from_store
from anialign.tasks.tracking import log_figures, log_files, tracked

VARIANTS = ("sft", "dpo", "gapo")


def run(settings: Settings) -> None:
    prompts, adapters, trained = _inputs()
    reward = RewardModel.from_folder(workspace.REWARD)
    with tracked("evaluate", settings):
        if trained:
            cases, measured, found = _compare(prompts, trained, reward, settings)
        else:
            reason = adapters["gapo"]["empty_because"] or "there are no test prompts"
            cases, measured, found = (
                [],
                Measured({}),
                {"reasons": [reason], "variants": {}, "measures": {}, "not_run": {}},
            )
        if reward.ratings == "none":
            found["reasons"].append("no ratings stand behind the reward")
        promoted = None if found["reasons"] else "gapo"
        evaluation = {
            "prompts": len(prompts),
            "promoted": promoted,
            "simulated_ratings": reward.ratings == "simulated",
            **found,
        }
        write_json(workspace.EVALUATION, evaluation)
        write_json(workspace.TEST_CLIPS, [_listed(case) for case in cases])
        # Votes name their clips by content, and a GPU may not sample the same bytes twice.
        with written_whole(workspace.TEST_SAMPLES) as folder:
            copy_from_store(_file_names(cases), folder)
        histories = {name: read_json(workspace.ADAPTERS / name / "history.json") for name in trained}
        training = training_section(
            histories, read_json(workspace.PAIRS)["pairs"], read_json(workspace.MINING_REPORT), workspace.CANDIDATES
        )
        page = evaluation_page(evaluation, cases, measured, "gapo", training, read_json(workspace.REWARD_REPORT))
        write_text(workspace.REPORT_PAGE, page)
        log_figures(found["variants"])
        log_files(workspace.REPORT_PAGE)


def share(settings: Settings, own: Share) -> None:
    prompts, _, trained = _inputs()
    if trained and (cases := sample_cases(prompts, list(trained), present_champion(settings), settings, own)):
        # VBench takes all of a variant's clips in one call.
        measure(cases, RewardModel.from_folder(workspace.REWARD), settings.evaluate.model_copy(update={"vbench": []}))


def _inputs() -> tuple[list[Prompt], dict[str, Any], dict[str, Any]]:
    """The test prompts, each adapter's manifest, and the manifests of those that can be compared."""
    prompts = read_split_prompts(workspace.DATASET, "test")
    adapters = {name: read_manifest(workspace.ADAPTERS / name, "adapter") for name in VARIANTS}
    return prompts, adapters, {name: own for name, own in adapters.items() if prompts and not own["empty_because"]}


def _compare(
    prompts: Sequence[Prompt], trained: dict[str, Any], reward: RewardModel, settings: Settings
) -> tuple[list[Case], Measured, dict[str, Any]]:
    champion = present_champion(settings)
    cases = sample_cases(prompts, list(trained), champion, settings)
    measured = measure(cases, reward, settings.evaluate)
    if measured.bad_clips:
        raise UserError("\n".join([*measured.bad_clips, "Delete these files, and they will be sampled again."]))
    found, values = results(measured, "baseline", list(trained)), measured.values
    for name, adapter in trained.items():
        found["variants"][name] |= {key: adapter[key] for key in ("drift", "steps", "stopped", "round")}
    gapo = found["variants"]["gapo"]
    gapo["human"] = study_results(cases, read_json(workspace.STUDY), "gapo")
    if not gapo["human"]:
        found["not_run"]["Human votes"] = "there are none on these clips; `anialign rate` collects them"
    if "champion" in values:
        gapo["against_champion"] = gain(values["gapo"]["reward"], values["champion"]["reward"])
    found["champion"] = champion and champion.version
    found["gapo_against"] = {
        name: {f"{key}_gain": gain(values["gapo"][key], values[name][key]) for key in ("reward", "truth")}
        for name in values
        if name not in ("baseline", "gapo")
    }
    found["reasons"] = objections(gapo, settings.evaluate.min_motion_ratio, settings.evaluate.max_drift)
    if champion and champion.trouble:
        found["reasons"].append(f"it cannot be compared with the present champion ({champion.trouble})")
    return cases, measured, found


def _file_names(cases: Sequence[Case]) -> set[str]:
    """Return the store's names of each clip, its latents and its start image."""
    takes = takes_of(cases).values()
    clips = [take.clip for take in takes] + [clip for case in cases for clip in case.repeats.values()]
    files = [*clips, *(clip.with_suffix(".safetensors") for clip in clips), *(take.image for take in takes)]
    return {file.relative_to(workspace.SAMPLES).as_posix() for file in files if file}


def _listed(case: Case) -> dict[str, Any]:
    """For the blind study, and the registered version's sample clips."""
    takes = {variant: [take for take in own if take] for variant, own in case.takes.items()}
    clips = {variant: [take.clip.as_posix() for take in own] for variant, own in takes.items()}
    return {"prompt": case.prompt, "image": str(takes["baseline"][0].image), "clips": clips}
