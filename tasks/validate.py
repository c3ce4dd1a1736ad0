"""Stage: check the tables, split them by source, and write the dataset that the other stages read."""

from anialign import workspace
from anialign.dataset.assembly import summarise, write_dataset
from anialign.dataset.checks import check_prompts, check_ratings, check_votes
from anialign.dataset.table import refuse_problems
from anialign.errors import UserError
from anialign.files import file_digest, write_json, written_whole
from anialign.images import read_image
from anialign.models.reward.cast import reference_pictures
from anialign.progress import say
from anialign.settings import Settings
from anialign.tasks.tracking import log_figures, tracked


def run(settings: Settings) -> None:
    ratings = check_ratings(workspace.RATINGS, settings.ratings.scale) if workspace.RATINGS.exists() else None
    votes = check_votes(workspace.VOTES) if workspace.VOTES.exists() else None
    prompts = check_prompts(workspace.PROMPTS) if workspace.PROMPTS.exists() else None
    if not (ratings or votes or prompts):
        raise UserError(
            f"There is neither {workspace.RATINGS} nor {workspace.PROMPTS}. "
            "Add them with `anialign init . --ratings FILE --prompts FILE`."
        )
    refuse_problems(ratings, votes, prompts)
    cast = reference_pictures(workspace.CHARACTERS) if workspace.CHARACTERS.exists() else []
    for picture in (picture for member in cast for picture in member):
        read_image(picture)
    with written_whole(workspace.DATASET) as folder:
        write_json(folder / workspace.STUDY.name, [])
        splits = write_dataset(folder, ratings, votes, prompts, settings)
        # The reward's stages depend on this file, and so on the pictures, which may not exist.
        write_json(folder / "characters.json", [[file_digest(picture) for picture in member] for member in cast])
    report = {"ratings": summarise(ratings, settings.ratings.scale) if ratings else None, "splits": splits}
    write_json(workspace.VALIDATION_REPORT, report)
    for kind, counts in splits.items():
        say(f"{kind}: " + ", ".join(f"{count} {split}" for split, count in counts.items()))
    with tracked("validate", settings):
        log_figures(report)
