"""Commands that work on the user's own files, with no workspace."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from anialign.errors import UserError


def validate(
    file: Annotated[Path, Argument(metavar="FILE")],
    as_json: Annotated[bool, Option("--json", help="Print the summary and the problems as JSON.")] = False,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="For another scale: ratings.scale=[1,10].")
    ] = None,
) -> None:
    """Check a ratings file, and list every bad row."""
    from anialign import workspace
    from anialign.dataset.assembly import summarise
    from anialign.dataset.checks import check_ratings
    from anialign.dataset.table import refuse_problems
    from anialign.settings import Settings, parse_assignments, read_settings

    settings = read_settings(workspace.PARAMS) if workspace.is_workspace() else Settings()
    scale = settings.changed(parse_assignments(assignments or [])).ratings.scale
    table = check_ratings(file, scale)
    summary = summarise(table, scale)
    if as_json:
        print(json.dumps(summary, indent=1, ensure_ascii=False))
    refuse_problems(table)
    if not as_json:
        print("{ratings} rows: {clips} clips, {raters} raters, {groups} groups. No problems.".format(**summary))
        for dimension, mean in summary["means"].items():
            print(f"{dimension}: mean {mean:.3f}")


def score(
    sources: Annotated[list[Path], Argument(metavar="CLIP…|FOLDER|TABLE")],
    prompt: Annotated[str, Option(metavar="TEXT", help="For clips that have none of their own.")] = "",
    image: Annotated[Path | None, Option(metavar="FILE", help="The start image, likewise.")] = None,
    reward: Annotated[
        str, Option(metavar="DIR|URI", help="A trained reward, or a backbone preset for its training-free measures.")
    ] = "standard",
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the scores as .csv or .json.")] = None,
) -> None:
    """Score clips on the six dimensions, and print them best first."""
    from anialign.api import Reward
    from anialign.dataset.listing import list_clips
    from anialign.report.scores import check_destination, print_ranking, write_scores

    clips = list_clips(sources, prompt, image)
    if out:
        check_destination(out, sources)
    table = Reward.load(reward).score(
        [each.clip for each in clips], [each.prompt for each in clips], [each.image for each in clips]
    )
    table["clip"] = [each.name for each in clips]
    if out:
        write_scores(table, out)
    print_ranking(table)
    if errors := [error for error in table["error"] if error]:
        raise UserError("\n".join(dict.fromkeys(errors)))
