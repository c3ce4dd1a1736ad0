"""Stage: check the tables, split them by source, write the dataset that the other stages read, and report on it."""

from pathlib import Path
from typing import Any

import pandas as pd

from anialign import workspace
from anialign.config.dimensions import OVERALL
from anialign.config.settings import Settings
from anialign.data.answers import standing_answers
from anialign.data.assembly import split_counts, write_dataset
from anialign.data.collection import Collection
from anialign.data.records import Prompt, RatedClip
from anialign.data.table import write_csv
from anialign.data.weaknesses import balance, clip_means, rater_figures, twins
from anialign.errors import UserError
from anialign.io.files import atomic_write, file_digest, write_json, write_text
from anialign.io.images import read_image
from anialign.io.progress import say
from anialign.models.rewards.anime.features.cast import reference_pictures
from anialign.reports.validation import dataset_page
from anialign.tasks.runtime.last_dataset import recorded_splits
from anialign.tasks.runtime.tracking import log_figures, log_files, tracked


def run(settings: Settings) -> None:
    collection = Collection.of_workspace(settings, recorded_splits())
    if not collection.tables:
        raise UserError(
            f"There is neither {workspace.RATINGS} nor {workspace.PROMPTS}. "
            "Add them with `anialign dataset add --ratings FILE --prompts FILE`."
        )
    if collection.records and collection.records[-1].shares != settings.split.model_dump():
        say("The `split` settings have changed, so sources with no split of their own are dealt again.")
    cast = reference_pictures(workspace.CHARACTERS) if workspace.CHARACTERS.exists() else []
    for picture in (picture for member in cast for picture in member):
        read_image(picture)
    with atomic_write(workspace.DATASET) as folder:
        clips, prompts = write_dataset(folder, collection)
        _record_splits(collection, folder)
        # The reward's stages depend on this file, and so on the pictures, which may not exist.
        write_json(folder / "characters.json", [[file_digest(picture) for picture in member] for member in cast])
        write_json(folder / workspace.ORIGIN.name, {"simulated": collection.simulated})
        for mode, path in (("compare", workspace.STUDY), ("pick", workspace.PICKS)):
            write_json(folder / path.name, _duels(mode, with_simulated=mode == "compare" or collection.simulated))
    ratings = collection.rows("ratings")
    report, means = _report(collection, clips, prompts), clip_means(ratings) if len(ratings) else pd.DataFrame()
    write_json(workspace.VALIDATION_REPORT, report)
    write_csv(workspace.CLIP_RATINGS, means.round(3))
    write_text(workspace.VALIDATION_PAGE, dataset_page(report, ratings))
    for kind, counts in report["splits"].items():
        say(f"{kind}: " + ", ".join(f"{count} {split}" for split, count in counts.items()))
    if report["weaknesses"]:
        count, first = len(report["weaknesses"]), report["weaknesses"][0]
        say(f"{count} {'weakness' if count == 1 else 'weaknesses'} in {workspace.VALIDATION_PAGE}, first: {first}")
    with tracked("validate", settings):
        log_figures({key: report[key] for key in ("splits", "ratings", "alpha")})
        log_files(workspace.VALIDATION_PAGE)
        log_files(workspace.CLIP_RATINGS)


def _record_splits(collection: Collection, folder: Path) -> None:
    record = collection.split_record()
    record.write(folder / workspace.DATASET_SPLITS.name)
    # `anialign run` has seen to this before it versions the data. Under `dvc repro`, nothing else can.
    if not collection.splits_follow_from_data():
        record.write(workspace.SPLIT_RECORD)
        say(f"{workspace.SPLIT_RECORD} now keeps the old rows in their splits. Version it with `dvc add data`.")


def _duels(mode: str, with_simulated: bool) -> list[dict[str, Any]]:
    """Return the answers that set two clips, named by content, against each other."""
    answers = (
        answer
        for answer in standing_answers(workspace.ANSWERS)
        if answer.mode == mode and (with_simulated or not answer.simulated)
    )
    return [
        {"rater": answer.rater, "simulated": answer.simulated, **(answer.content or {})["duel"]} for answer in answers
    ]


def _report(collection: Collection, clips: list[RatedClip], prompts: list[Prompt]) -> dict[str, Any]:
    ratings = collection.rows("ratings")
    raters = rater_figures(ratings) if len(ratings) else {"alpha": {}, "by_rater": {}, "weaknesses": []}
    found, counts = twins(clips, prompts), {}
    weaknesses = [f"{len(found)} clips or start images have a near-duplicate in another split."] if found else []
    labels = {
        "generators": pd.Series([clip.generator for clip in clips], dtype=object),
        "actions": pd.concat(collection.placed).drop_duplicates(["prompt", "image_digest", "last_image_digest"])[
            "action"
        ],
    }
    for what, own in labels.items():
        counts[what], lopsided = balance(own, what)
        weaknesses += lopsided
    if len(ratings) and (marks := ratings[f"{OVERALL}_value"].dropna()).nunique() == 1:
        weaknesses.append(f"Every overall mark is {marks.iloc[0]:g}. The reward needs both better and worse clips.")
    return {
        **raters,
        "simulated": collection.simulated,
        "ratings": len(ratings),
        "splits": {"clips": split_counts(clips), "prompts": split_counts(prompts)},
        "held_out": sum(clip.held_out for clip in clips),
        "balance": counts,
        "near_duplicates": found,
        "weaknesses": weaknesses + raters["weaknesses"],
    }
