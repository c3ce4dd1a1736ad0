"""Stage: sample the baseline and each adapter on the test prompts with the same seeds, compare them, and judge one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from anialign import workspace
from anialign.config.settings import Settings
from anialign.io.files import atomic_write, read_json, write_json, write_text
from anialign.io.formats import read_manifest
from anialign.io.progress import say
from anialign.models.algorithms import SLOTS, name_of, slot_of, wanted_algorithms
from anialign.models.evaluation.contenders import BASELINE, Champion, Contenders, Evaluation, judgement
from anialign.models.evaluation.gate import Check
from anialign.models.evaluation.measuring import Case, measure, takes_of
from anialign.models.evaluation.statistics import FEWEST_PROMPTS
from anialign.models.work_queue import ALONE, Shard, WorkQueue
from anialign.reports.evaluation import evaluation_page
from anialign.reports.training import training_section
from anialign.tasks.runtime.inputs import open_store, read_conditions, read_reward
from anialign.tasks.runtime.outputs import link_from_store
from anialign.tasks.runtime.tracking import log_figures, log_files, tracked


def run(settings: Settings) -> None:
    conditions, reward, judged = read_conditions("test", settings), read_reward(), name_of(settings.finetune.algorithm)
    if len(conditions) < (held_out := len(read_conditions("test"))):
        say(f"Judging on {len(conditions)} of {held_out} test prompts, as evaluate.prompts says.")
    adapters = _trained(settings) if conditions else {}
    with tracked("evaluate", settings):
        if adapters:
            evaluation = _contenders(settings).evaluate(conditions, reward, judged, read_json(workspace.STUDY))
        else:
            adapter = read_manifest(workspace.ADAPTERS / slot_of(settings.finetune.algorithm), "adapter")
            reason = adapter["empty_because"] or "there are no test prompts"
            nothing = judgement([Check("adapter", "open", reason)], len(conditions), judged, reward, 1)
            evaluation = Evaluation(nothing | {"variants": {}, "measures": {}, "not_run": {}})
        write_json(workspace.EVALUATION, evaluation.report)
        write_json(workspace.TEST_CLIPS, [_listed(case) for case in evaluation.cases])
        # Votes name their clips by content, and a GPU may not sample the same bytes twice.
        with atomic_write(workspace.TEST_SAMPLES) as folder:
            link_from_store(_file_names(evaluation.cases), folder)
        write_text(workspace.REPORT_PAGE, _page(evaluation, adapters, judged, settings))
        log_figures(evaluation.report["variants"])
        log_files(workspace.REPORT_PAGE)


def prefetch(settings: Settings, queue: WorkQueue, shard: Shard) -> None:
    if (conditions := shard.of(read_conditions("test", settings))) and _trained(settings):
        cases = _contenders(settings, queue).sample(conditions, len(shard.of(range(FEWEST_PROMPTS))))
        # VBench takes all of a variant's clips in one call.
        measure(cases, read_reward(), settings.evaluate.model_copy(update={"vbench": []}), queue=queue)


def _trained(settings: Settings) -> dict[str, Path]:
    """Return the folder of each adapter that there is, by the name of its variant."""
    wanted = wanted_algorithms(settings)
    folders = {name_of(wanted[slot]): workspace.ADAPTERS / slot for slot in SLOTS if slot in wanted}
    return {name: folder for name, folder in folders.items() if not read_manifest(folder, "adapter")["empty_because"]}


def _contenders(settings: Settings, queue: WorkQueue = ALONE) -> Contenders:
    store, fetched = open_store(settings, queue), read_json(workspace.CHAMPION / "champion.json")
    champion = Champion(fetched["version"], trouble=fetched["trouble"]) if fetched["version"] else None
    if (folder := workspace.CHAMPION / "adapter").exists():
        champion = Champion.from_folder(fetched["version"], folder, store.generator)
    return Contenders(store, _trained(settings), settings, champion)


def _page(evaluation: Evaluation, adapters: dict[str, Path], judged: str, settings: Settings) -> str:
    histories = {name: read_json(folder / "history.json") for name, folder in adapters.items()}
    pairs, mining = read_json(workspace.PAIRS)["pairs"], read_json(workspace.MINING_REPORT)
    training = training_section(histories, pairs, mining, workspace.CANDIDATES, settings.evaluate.max_drift)
    reward, folder = read_json(workspace.REWARD_REPORT), workspace.REPORT_PAGE.parent
    return evaluation_page(evaluation.report, evaluation.cases, evaluation.measured, judged, training, reward, folder)


def _file_names(cases: Sequence[Case]) -> set[str]:
    """Return the store's names of each clip, its latents and its key frames."""
    takes = takes_of(cases).values()
    clips = [take.clip for take in takes] + [clip for case in cases for clip in case.repeats.values()]
    pictures = [picture for take in takes for picture in (take.image, take.last_image)]
    files = [*clips, *(clip.with_suffix(".safetensors") for clip in clips), *pictures]
    return {file.relative_to(workspace.SAMPLES).as_posix() for file in files if file}


def _listed(case: Case) -> dict[str, Any]:
    """Return a case as the blind study and the registered version's sample clips read it."""
    first = next(take for take in case.takes[BASELINE] if take)
    pictures = {key: path.as_posix() if (path := getattr(first, key)) else "" for key in ("image", "last_image")}
    clips = {variant: [clip.as_posix() for clip in case.clips(variant)] for variant in case.takes}
    return {"prompt": case.prompt, **pictures, "clips": clips}
