"""Stage of a sweep: compare the trials' adapters on the validation prompts. No test prompt is read."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anialign import workspace
from anialign.config.settings import Lora, Settings
from anialign.io.files import write_text
from anialign.io.formats import read_manifest
from anialign.models.rewards.composite import CompositeReward, total
from anialign.models.sampling.candidates import Group, score_groups
from anialign.models.sampling.store import Request, SampleStore, requests_for
from anialign.models.training.selection import KEPT_MOTION, merit
from anialign.models.work_queue import ALONE, Shard, WorkQueue
from anialign.tasks.runtime.inputs import open_store, read_conditions, read_reward
from anialign.tasks.runtime.tracking import log_figures, log_files, tracked
from anialign.tasks.trial import TRIALS, finetuning_of, read_trials

TABLE = TRIALS.with_name("table.txt")
HEADER = ("", "validation gain", "motion", "drift", "pairs", "steps", "strength")
# With fewer prompts, a standard error is itself too uncertain to claim anything by.
FEWEST_PROMPTS = 8
Result = Mapping[str, Any]


def run(_: Settings) -> None:
    trials = read_trials()
    results, reward = _compare(trials, ALONE), read_reward()
    simulated = ["The ratings behind this reward are simulated."] * (reward.ratings == "simulated")
    write_text(TABLE, "\n".join([*_table(trials, results), *conclusion(results), *simulated]) + "\n")
    started = time.strftime("%Y-%m-%d %H:%M:%S")
    for label, result in results.items():
        # MLflow's list of runs shows only the start of a name.
        short = " ".join(assignment.partition(".")[2] for assignment in label.split())
        with tracked("sweep", trials[label], label=short, sweep=started, adapter=result["key"]):
            log_figures(result)
            log_files(TABLE)


def prefetch(_: Settings, queue: WorkQueue, shard: Shard) -> None:
    _compare(read_trials(), queue)


def _compare(trials: Mapping[str, Settings], queue: WorkQueue) -> dict[str, Result]:
    """Return each trained trial's figures, against the model that it started from and on the same seeds."""
    settings, reward = next(iter(trials.values())), read_reward()
    store, conditions = open_store(settings, queue), read_conditions("validation")
    requests = requests_for(conditions[: settings.finetune.validation_prompts], settings.seed, 1)
    old_rewards, old_acting = _scores(store, requests, store.generator.start, reward)
    results: dict[str, Result] = {}
    for label, trial in trials.items():
        if finetuning := finetuning_of(trial):
            folder = workspace.STORED_ADAPTERS / (key := finetuning.key())
            rewards, acting = _scores(store, requests, store.generator.adapter(folder), reward)
            manifest, gains = read_manifest(folder, "adapter"), rewards - old_rewards
            results[label] = {
                "key": key,
                "gains": gains.tolist(),
                "validation_gain": float(gains.mean()),
                "validation_error": _standard_error(gains),
                "validation_motion": float((acting.mean() + 1e-9) / (old_acting.mean() + 1e-9)),
                **{name: manifest[name] for name in ("drift", "pairs", "steps", "strength")},
            }
    return results


def _scores(
    store: SampleStore, requests: Sequence[Request], adapter: tuple[Lora, ...], reward: CompositeReward
) -> np.ndarray:
    """Return the rewards and the acting of the requests' clips."""
    samples = store.fetch(requests, "validation clips", adapter)
    groups = [Group(request.condition.prompt, "", [sample]) for request, sample in zip(requests, samples, strict=True)]
    scored = (group.candidates[0] for group in score_groups(groups, store.folder, reward, store.queue))
    return np.array([(total(clip.scores), clip.acting) for clip in scored]).T


def _standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0


def _table(trials: Mapping[str, Settings], results: Mapping[str, Result]) -> list[str]:
    def cells(result: Result) -> list[str]:
        error = f" ± {result['validation_error']:.3f}" * (len(result["gains"]) > 1)
        return [
            f"{result['validation_gain']:+.3f}{error}",
            f"{result['validation_motion']:.2f}",
            f"{result['drift']:.2f}" if result["drift"] else "–",
            *(f"{result[name]:g}" for name in ("pairs", "steps", "strength")),
        ]

    untrained = ["no usable pair", "–", "–", "0", "–", "–"]
    rows = [HEADER, *([label, *(cells(results[label]) if label in results else untrained)] for label in trials)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def conclusion(results: Mapping[str, Result]) -> list[str]:
    """Say which trial is best, by the rule that chooses a checkpoint, and how sure that is."""
    best, *others = sorted(results, key=lambda label: merit(results[label]), reverse=True)
    gains, (keeps_motion, _) = np.array(results[best]["gains"]), merit(results[best])

    def is_clear(lead: np.ndarray) -> bool:
        return len(lead) >= FEWEST_PROMPTS and lead.mean() > 2 * _standard_error(lead)

    lines = [f"Best on {len(gains)} validation prompt{'s' * (len(gains) != 1)}: {best}."]
    if not keeps_motion:
        lines.append(f"No trial keeps {KEPT_MOTION:.0%} of the motion.")
    elif frozen := [label for label in others if not merit(results[label])[0]]:
        lines.append(f"Passed over, for keeping under {KEPT_MOTION:.0%} of the motion: {'; '.join(frozen)}.")
    rivals = [label for label in others if merit(results[label])[0] == keeps_motion]
    if close := [label for label in rivals if not is_clear(gains - results[label]["gains"])]:
        lines.append(f"Its lead may be chance over: {'; '.join(close)}.")
    if not is_clear(gains):
        lines.append("It shows no clear gain over the model that it started from.")
    assignments = " ".join(f"--set {assignment}" for assignment in best.split())
    return [*lines, f"To put it through the gate, without training it again: anialign run {assignments}"]
