"""Stage of a sweep: mine and train with one trial's settings, into the store of adapters."""

from anialign import workspace
from anialign.config.settings import Settings
from anialign.io.files import read_json
from anialign.models.algorithms import ONLINE, slot_of
from anialign.models.sampling.candidates import ScoredGroup
from anialign.models.sampling.mining import mine_pairs
from anialign.models.training.finetuning import Finetuning
from anialign.tasks.finetune import finetuning_for, train

TRIALS = workspace.WORK / "sweep/trials.json"
"""Each trial's settings, whole, so that an edit of params.yaml during a sweep reaches none of them."""


def run(_: Settings, number: str) -> None:
    settings = list(read_trials().values())[int(number)]
    finetuning = finetuning_of(settings)
    assert finetuning is not None
    train(finetuning, finetuning.key(), slot_of(settings.finetune.algorithm))


def read_trials() -> dict[str, Settings]:
    return {label: Settings.model_validate(values) for label, values in read_json(TRIALS).items()}


def finetuning_of(settings: Settings) -> Finetuning | None:
    """Return the training that a run with these settings would do, or None if they leave no pair to train on."""
    groups = list(map(ScoredGroup.from_json, read_json(workspace.SCORES)["groups"]))
    pairs, _ = mine_pairs(groups, settings.mine, read_json(workspace.PICKS))
    algorithm = settings.finetune.algorithm
    return finetuning_for(settings, algorithm, pairs) if pairs or algorithm == ONLINE else None
