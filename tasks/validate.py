"""Stage: check the tables, split them by source, and write the dataset that the other stages read."""

from anialign import workspace
from anialign.dataset.assembly import summarise, write_dataset
from anialign.dataset.checks import check_prompts, check_ratings
from anialign.dataset.table import refuse_problems
from anialign.errors import UserError
from anialign.files import write_json, written_whole
from anialign.progress import say
from anialign.settings import Settings
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    ratings = check_ratings(workspace.RATINGS, settings.ratings.scale) if workspace.RATINGS.exists() else None
    prompts = check_prompts(workspace.PROMPTS) if workspace.PROMPTS.exists() else None
    if not (ratings or prompts):
        raise UserError(
            f"There is neither {workspace.RATINGS} nor {workspace.PROMPTS}. "
            "Add them with `anialign init . --ratings FILE --prompts FILE`."
        )
    refuse_problems(ratings, prompts)
    with written_whole(workspace.DATASET) as folder:
        splits = write_dataset(folder, ratings, prompts, settings)
    report = {"ratings": summarise(ratings, settings.ratings.scale) if ratings else None, "splits": splits}
    write_json(workspace.VALIDATION_REPORT, report)
    for kind, counts in splits.items():
        say(f"{kind}: " + ", ".join(f"{count} {split}" for split, count in counts.items()))
    with tracked("validate", settings):
        log_figures(report)
