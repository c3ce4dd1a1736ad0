"""`anialign sweep`: trains an adapter for each trial on the workspace's candidates, and compares them.

A DVC experiment would need git, and a copy of the workspace. A sweep adds only to the store in `samples/`.
"""

from collections.abc import Mapping

from anialign import workspace
from anialign.config.settings import Settings
from anialign.errors import UserError
from anialign.flows.extra_stage import run_extra_stage
from anialign.flows.graph import stages_up_to
from anialign.flows.preparation import planned
from anialign.io.files import write_json
from anialign.io.progress import say
from anialign.models.algorithms import ONLINE
from anialign.models.sampling.candidates import Candidates
from anialign.models.training.finetuning import training_fingerprint
from anialign.tasks.finetune import is_stored
from anialign.tasks.runtime.preflight import check_launcher, check_machine
from anialign.tasks.sweep import TABLE
from anialign.tasks.trial import TRIALS, finetuning_of


def sweep_table(settings: Settings, trials: Mapping[str, Settings]) -> str:
    """Run the sweep, and return its table. The caller holds the workspace's lock."""
    _refuse_what_would_stop(settings, trials)
    trainings = {label: finetuning_of(trial) for label, trial in trials.items()}
    if not any(trainings.values()):
        raise UserError("No trial leaves a usable pair to train on. Lower mine.min_gap or mine.motion_floor.")
    write_json(TRIALS, {label: trial.model_dump() for label, trial in trials.items()})
    for number, (label, finetuning) in enumerate(trainings.items()):
        title = f"trial {number + 1} of {len(trials)}: {label}"
        if finetuning is None:
            say(f"▸ {title} leaves no usable pair")
        elif is_stored(finetuning, finetuning.key()):
            say(f"▸ {title} has been trained before")
        else:
            run_extra_stage("trial", str(number), title=title)
    run_extra_stage("sweep", title="comparing them on the validation prompts")
    return TABLE.read_text(encoding="utf-8").rstrip()


def _refuse_what_would_stop(settings: Settings, trials: Mapping[str, Settings]) -> None:
    if not workspace.PROMPTS.exists():
        raise UserError("A sweep trains on candidates, and there are no prompts: anialign dataset add --prompts FILE")
    check_launcher(settings)
    for trial in trials.values():
        # This refuses a name that is no algorithm.
        training_fingerprint(trial.finetune.algorithm)
        if not settings.compute.launcher:
            check_machine(trial)
    # The result of `code` also changes with code that no candidate depends on.
    stages = [stage for stage in stages_up_to("score") if stage.name != "code"]
    for stage, reason in planned(settings, stages).items():
        raise UserError(
            f"A sweep uses the scored candidates, but {stage} is out of date: {reason}. Run `anialign run score` first."
        )
    candidates = Candidates.read(workspace.CANDIDATES)
    if not candidates.reference:
        raise UserError("A sweep compares its trials on validation prompts, and there are none. Add more prompts.")
    if not candidates.groups and any(trial.finetune.algorithm != ONLINE for trial in trials.values()):
        raise UserError(f"These trials need candidates, and there are none: {candidates.empty_because}.")
