"""Commands that work on the user's own files, with no workspace."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from anialign.errors import UserError
from anialign.io.progress import say

if TYPE_CHECKING:
    from anialign.api.reward import Reward


def validate(
    file: Annotated[Path, Argument(metavar="FILE")],
    as_json: Annotated[bool, Option("--json", help="Print the summary and the problems as JSON.")] = False,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="For another scale: ratings.scale=[1,10].")
    ] = None,
) -> None:
    """Check a ratings file, and list every bad row."""
    from anialign import workspace
    from anialign.config.params import parse_assignments, read_settings
    from anialign.config.settings import Settings
    from anialign.data.checks import checked_file
    from anialign.data.table import refuse_problems
    from anialign.data.weaknesses import summarise

    settings = read_settings(workspace.PARAMS) if workspace.is_workspace() else Settings()
    settings = settings.changed(parse_assignments(assignments or []))
    table = checked_file("ratings", file, settings)
    summary = summarise(table, settings.ratings.scale)
    summary["notes"] = list(table.notes)
    if as_json:
        print(json.dumps(summary, indent=1, ensure_ascii=False))
    refuse_problems(table)
    if not as_json:
        verdict = "No problems in what was read, but see the notes above." if summary["notes"] else "No problems."
        print("{ratings} rows: {clips} clips, {raters} raters, {groups} groups.".format(**summary), verdict)
        for dimension, mean in summary["means"].items():
            alpha = summary["alpha"][dimension]
            print(f"{dimension}: mean {mean:.3f}" + ("" if alpha is None else f", α {alpha:.2f}"))
        for weakness in summary["weaknesses"]:
            print(weakness)


def score(
    sources: Annotated[list[Path], Argument(metavar="CLIP…|FOLDER|TABLE")],
    prompt: Annotated[str, Option(metavar="TEXT", help="For clips that have none of their own.")] = "",
    image: Annotated[Path | None, Option(metavar="FILE", help="The start image, likewise.")] = None,
    last_image: Annotated[Path | None, Option(metavar="FILE", help="The last key frame, likewise.")] = None,
    reward: Annotated[
        str | None, Option(metavar="DIR|URI", help="A trained reward. Without one, the default heads score.")
    ] = None,
    characters: Annotated[Path | None, Option(metavar="DIR", help="Reference pictures, a subfolder each.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the scores as .csv or .json.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a page that shows why.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Without --reward: reward.backbones=small, say.")
    ] = None,
) -> None:
    """Score clips on the six dimensions, and print them best first."""
    from anialign.data.listing import list_clips
    from anialign.reports.destinations import check_scores_file, check_scores_page
    from anialign.reports.scores import print_ranking, score_columns, write_scores

    if out:
        check_scores_file(out, sources)
    if html:
        check_scores_page(html)
    clips = list_clips(sources, prompt, image, last_image)
    scorer = _load_reward(reward, characters, assignments or [])
    warnings.showwarning = lambda message, *_, **__: say(str(message))
    parts = ("clip", "prompt", "image", "last_image")
    table = scorer.score(*([getattr(listed, part) for listed in clips] for part in parts))
    table["clip"] = [listed.name for listed in clips]
    errors = [error for error in dict.fromkeys(table["error"]) if error]
    if out:
        write_scores(table, out)
    print_ranking(table)
    if html:
        from anialign.io.files import write_text
        from anialign.reports.explanation import explanation_page

        scores = table[[*score_columns(table), "reward"]].to_dict("records")
        order = table["reward"].dropna().sort_values(ascending=False, kind="stable").index
        assert scorer.model.anime is not None
        ranked = [(clips[row], scores[row]) for row in order]
        write_text(html, explanation_page(scorer.model.anime, ranked, errors, html.parent))
    if errors:
        raise UserError("\n".join(errors))


def compare(
    prompts: Annotated[Path, Option(metavar="FILE", help="A table of `clip`, `prompt` and `image`.")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets evaluation.json and report.html.")],
    folders: Annotated[
        list[Path] | None,
        Argument(metavar="BASE_DIR DIR…", help="Without them, the table's `generator` column counts."),
    ] = None,
    reward: Annotated[
        str | None, Option(metavar="DIR|URI", help="A trained reward. Without one, the default heads score.")
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting under reward or evaluate.")
    ] = None,
) -> None:
    """Compare generators by folders of their clips, matched by file name."""
    from anialign.api.comparison import cases_from, write_comparison
    from anialign.config.params import parse_assignments
    from anialign.config.settings import Settings
    from anialign.reports.destinations import check_comparison_folder
    from anialign.reports.summary import ranking_summary

    settings, cases = Settings().changed(parse_assignments(assignments or [])), cases_from(prompts, folders or [])
    check_comparison_folder(out)
    scorer = _load_reward(reward, None, [setting for setting in assignments or [] if setting.startswith("reward")])
    evaluation = write_comparison(cases, scorer.model, settings.evaluate, out)
    print(ranking_summary(evaluation), f"Report: {out / 'report.html'}", sep="\n")
    if evaluation["bad_clips"]:
        raise UserError("\n".join(evaluation["bad_clips"]))


def _load_reward(ref: str | None, characters: Path | None, assignments: list[str]) -> Reward:
    from anialign.api.reward import Reward
    from anialign.config.params import parse_assignments
    from anialign.config.settings import Settings
    from anialign.models.rewards.composite import CompositeReward

    if ref and assignments:
        raise UserError("--set cannot change a trained reward. Leave out --set or --reward.")
    if ref:
        return Reward.load(ref, characters)
    settings = Settings().changed(parse_assignments(assignments))
    model = CompositeReward.untrained(settings.reward)
    return Reward(model.with_characters(characters) if characters else model)


COMMANDS = (validate, score, compare)
