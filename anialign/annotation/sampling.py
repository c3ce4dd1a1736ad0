"""`anialign dataset sample` makes clips for people to rate, from any configured generator."""

from pathlib import Path

from anialign import workspace
from anialign.config.settings import Settings
from anialign.data.checks import check_table, checked_file
from anialign.data.table import ABOUT_A_CLIP, Table, refuse_problems
from anialign.errors import UserError
from anialign.models.generators.spec import LazyGenerator
from anialign.models.sampling.store import Condition, SampleStore, requests_for


def sampled_table(settings: Settings, name: str | None, count: int, most: int | None) -> Table:
    """Sample clips for the prompts, and return their table.

    They have the candidates' seeds, so a later run reuses them.
    """
    if not workspace.PROMPTS.exists():
        raise UserError("There are no prompts to sample. Add some with `anialign dataset add --prompts FILE`.")
    table = checked_file("prompts", workspace.PROMPTS, settings)
    refuse_problems(table)
    rows = table.rows.drop_duplicates(["prompt", "image_digest", "last_image_digest"])[:most]
    conditions = [
        Condition(row.prompt, row.image_path or None, row.last_image_path or None) for row in rows.itertuples()
    ]
    store = SampleStore(workspace.SAMPLES, LazyGenerator(settings.generator, settings.compute))
    samples = store.fetch(requests_for(conditions, settings.seed, count), "clips")
    about = [row for row in rows[list(ABOUT_A_CLIP)].to_dict("records") for _ in range(count)]
    generator = name or Path(settings.generator.model).name
    records = [
        {**row, "clip": str((store.folder / sample.clip).resolve()), "generator": generator}
        for row, sample in zip(about, samples, strict=True)
    ]
    return check_table("clips", Table.of(workspace.CLIPS, records, "sample"), settings)
