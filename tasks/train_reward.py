"""Stage: fit one dimension's head on the training clips, and measure it on the held-out ones."""

import numpy as np
from safetensors.numpy import load_file

from anialign import workspace
from anialign.dataset.records import read_clips, read_ratings
from anialign.files import write_json, written_whole
from anialign.models.reward.agreement import consensus, pair_accuracy, spearman
from anialign.models.reward.fitting import FEWEST_CLIPS, Examples, fit_head
from anialign.models.reward.head import EvidenceTable, scores
from anialign.settings import Settings
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings, dimension: str) -> None:
    training, test = _examples(dimension, held_out=False), _examples(dimension, held_out=True)
    head = fit_head(training)
    rated = int((~training.mismatched).sum())
    accuracy, pairs = pair_accuracy(scores(head, test.evidence), test.target, test.source)
    results = {
        "basis": "ratings" if head else "training-free measure",
        "why": None if head else _why_no_head(rated),
        "training_clips": rated,
        "test_clips": len(test.target),
        "spearman": spearman(scores(head, test.evidence), test.target),
        "pair_accuracy": accuracy,
        "pairs": pairs,
        "measure_spearman": spearman(scores(None, test.evidence), test.target),
    }
    with written_whole(workspace.HEADS / dimension) as folder:
        write_json(folder / "results.json", results)
        if head:
            head.save(folder / "head.safetensors")
    with tracked(f"train_reward@{dimension}", settings):
        log_figures(results)


def _examples(dimension: str, held_out: bool) -> Examples:
    clips = read_clips(workspace.DATASET)
    ratings = [
        each for each in read_ratings(workspace.DATASET, dimension) if (clips[each.clip].split == "test") == held_out
    ]
    rated, means = consensus(
        *(np.array([getattr(each, name) for each in ratings]) for name in ("clip", "rater", "value"))
    )
    features = load_file(workspace.FEATURES / f"{dimension}.safetensors")
    index = features.pop("index")
    rows = np.isin(index[:, 0], rated)
    numbers, mismatched = index[rows, 0], index[rows, 1].astype(bool)
    target = np.where(mismatched, 0, means[np.searchsorted(rated, numbers)])
    sources = np.array([clips[number].source for number in numbers])
    return Examples(EvidenceTable(**features)[rows], target, sources, mismatched)


def _why_no_head(rated: int) -> str:
    if rated < FEWEST_CLIPS:
        return f"{rated} rated training clips, and {FEWEST_CLIPS} are needed" if rated else "no usable ratings"
    return "no head beat it in cross-validation"
