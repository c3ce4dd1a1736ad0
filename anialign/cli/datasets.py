"""Commands that build a dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from anialign import workspace
from anialign.cli.workspaces import (
    Assignments,
    Kept,
    Rejected,
    TableFile,
    add_to_workspace,
    checked_tables,
    import_settings,
    settings_for,
)
from anialign.errors import UserError
from anialign.io.files import refuse_full

if TYPE_CHECKING:
    from anialign.data.table import Table

dataset = Typer(
    help="Build a dataset: prompts from footage, clips to rate, ratings from elsewhere.", no_args_is_help=True
)
Generator = Annotated[str | None, Option(metavar="NAME", help="The name that the clips go under.")]


@dataset.command()
def cut(
    footage: Annotated[Path, Argument(metavar="FOLDER|FILM")],
    out: Annotated[Path, Argument(metavar="OUT")],
    actions: Annotated[Path | None, Option(metavar="FILE", help="An action on each line, in place of ours.")] = None,
    per_action: Annotated[int, Option(min=1, help="The most shots kept of one action.")] = 50,
    captions: Annotated[Path | None, Option(metavar="FILE", help="A table of `prompt`, and `clip` or `image`.")] = None,
    captioner: Annotated[
        str | None, Option(metavar="MODEL", help="Hub id or folder of an image-to-text model.")
    ] = None,
) -> None:
    """Cut footage into shots, or take start frames, and write OUT/prompts.csv for you to edit."""
    refuse_full(out)
    for file in filter(None, (actions, captions)):
        if not file.is_file():
            raise UserError(f"{file}: no such file.")
    from anialign.api.footage import ACTIONS, Choices, make_prompts

    errors = make_prompts(footage, out, Choices(actions or ACTIONS, per_action, captions, captioner))
    print(out / "prompts.csv")
    if errors:
        raise UserError("\n".join(errors))


@dataset.command()
def add(
    ratings: TableFile = None,
    votes: TableFile = None,
    prompts: TableFile = None,
    keep: Kept = None,
    reject: Rejected = None,
    clips: Annotated[
        Path | None,
        Option(metavar="FOLDER|FILE", help="Clips to rate. In a folder, they are matched by name or first frame."),
    ] = None,
    generator: Generator = None,
    replace: Annotated[
        bool, Option("--replace", help="Let these ratings or votes correct the same raters' earlier ones.")
    ] = False,
    assignments: Assignments = None,
) -> None:
    """In a workspace: add ratings, votes, prompts, sorted takes or clips. --set holds for this command only."""
    from anialign.data.importing import rescale
    from anialign.data.pool import clips_table
    from anialign.data.takes import read_takes, read_unrated_takes

    workspace.require_workspace()
    if replace and not (ratings or votes):
        raise UserError("--replace corrects --ratings or --votes. Name one, or leave it out.")
    folder = clips if clips and clips.is_dir() else None
    if folder and not generator:
        raise UserError(f"{folder}: say which generator made these clips, with --generator NAME.")
    settings = import_settings(settings_for(Path(), assignments), assignments)
    tables: dict[str, Table] = checked_tables({"ratings": ratings, "votes": votes, "prompts": prompts}, settings)
    if clips and not folder:
        tables["clips"] = clips_table(clips, generator, settings)
    if not (tables or keep or reject or folder):
        raise UserError("Name something to add: --ratings, --votes, --prompts, --keep, --reject or --clips.")
    if generator and (keep or reject) and not clips:
        raise UserError("--generator names the clips of --clips, and takes have none. Leave it out.")
    stored = settings_for(Path(), None)
    if (ratings or votes or keep or reject) and stored.ratings.simulated != settings.ratings.simulated:
        raise UserError(
            "ratings.simulated holds for all of a workspace's ratings. Keep the two kinds in two workspaces."
        )
    if ratings:
        rescale(tables["ratings"], settings.ratings.scale, stored.ratings.scale)
    unrated = read_unrated_takes(folder, generator) if folder and generator else []
    add_to_workspace(tables, stored, read_takes(keep, reject) + unrated, replace)


@dataset.command()
def sample(
    generator: Generator = None,
    count: Annotated[int, Option(min=1, help="Clips for each prompt.")] = 2,
    most: Annotated[int | None, Option(min=1, help="Sample only so many prompts.")] = None,
    assignments: Assignments = None,
) -> None:
    """In a workspace: sample clips to rate. --set generator.model=… holds for this command only."""
    from anialign.annotation.sampling import sampled_table

    workspace.require_workspace()
    settings = settings_for(Path(), assignments)
    add_to_workspace({"clips": sampled_table(settings, generator, count, most)}, settings_for(Path(), None))


@dataset.command("label-studio")
def label_studio(out: Annotated[Path, Argument(metavar="OUT")]) -> None:
    """In a workspace: write Label Studio's tasks and labelling config for the clips to rate."""
    from anialign.annotation.rubric import rubric_questions
    from anialign.data.label_studio import labelling_config, tasks
    from anialign.data.pool import clips_to_rate
    from anialign.io.files import write_json, write_text

    workspace.require_workspace()
    refuse_full(out)
    settings = settings_for(Path(), None)
    rows, (low, high) = clips_to_rate(settings), settings.ratings.scale
    if low != 1 or not high.is_integer():
        raise UserError(f"Label Studio's stars count from 1, but ratings.scale is {low:g}–{high:g}.")
    questions = rubric_questions()
    write_json(out / "tasks.json", tasks(rows))
    write_text(out / "config.xml", labelling_config(questions, int(high), all(row["image"] for row in rows)))
    print(f"{out}: {len(rows)} tasks. Label Studio's document root must be {workspace.DATA.resolve()}.")
