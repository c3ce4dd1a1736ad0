"""`anialign dataset sample`: clips for people to rate, from any configured generator."""

from pathlib import Path

from anialign import workspace
from anialign.dataset.checks import check_table, checked_file
from anialign.dataset.records import Prompt
from anialign.dataset.table import ABOUT_A_CLIP, Table, refuse_problems
from anialign.errors import UserError
from anialign.models.generator.source import Source
from anialign.models.generator.store import SampleStore
from anialign.settings import Settings
from anialign.tasks.sampling import requests_for


def sampled_table(settings: Settings, name: str | None, count: int, most: int | None) -> Table:
    """The seeds are the candidates' own, so a run that follows takes any group that is whole."""
    if not workspace.PROMPTS.exists():
        raise UserError("There are no prompts to sample. Add some with `anialign dataset add --prompts FILE`.")
    table = checked_file("prompts", workspace.PROMPTS, settings)
    refuse_problems(table)
    rows = table.rows.drop_duplicates(["prompt", "image_digest"])[:most]
    prompts = [Prompt(row.prompt, row.image_path, row.image_digest, row.split) for row in rows.itertuples()]
    store = SampleStore(workspace.SAMPLES, Source(settings.generator, settings.compute))
    samples = store.fetch(requests_for(prompts, settings.seed, count), "clips")
    about = [row for row in rows[list(ABOUT_A_CLIP)].to_dict("records") for _ in range(count)]
    generator = name or Path(settings.generator.model).name
    records = [
        {**row, "clip": str((store.folder / sample.clip).resolve()), "generator": generator}
        for row, sample in zip(about, samples, strict=True)
    ]
    return check_table("clips", Table.of(workspace.CLIPS, records, "sample"), settings)
