"""The names of stored clips. A changed name has every user's clips sampled again."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from anialign.config.settings import GeneratorSettings
from anialign.models.generators.base import Sampler
from anialign.models.generators.spec import LazyGenerator
from anialign.models.sampling.store import Condition, Request, SampleStore, StoredSample

IMAGE = Path(__file__).parents[2] / "stored/candidates-1/conditions/75b99c8dbf65c844af0bef82.png"
REQUEST = Request(Condition("a girl with blue hair crouches down", IMAGE), 990712032)


def test_a_clip_has_the_names_that_the_first_release_gave_it(tmp_path):
    condition, clip = "conditions/8d65f552821eb6fdf1d883ee", "clips/5ea64c9c9370f64ac2cdb834"
    negative = "conditions/2bb2eb7668cd0d802c030ff1.safetensors"
    files = f"{condition}.safetensors", f"{condition}.png", negative, f"{clip}.safetensors", f"{clip}.mp4"
    store = SampleStore(tmp_path, LazyGenerator(GeneratorSettings()))
    assert store.names([REQUEST]) == [StoredSample(REQUEST.seed, *files)]


def test_a_new_sampler_field_changes_a_clips_name_only_away_from_its_default(tmp_path):
    @dataclass(frozen=True)
    class LaterSampler(Sampler):
        eta: float = 0.0

    store = SampleStore(tmp_path, LazyGenerator(GeneratorSettings()))
    later = LaterSampler(**asdict(store.sampler))
    [before], [same], [changed] = (
        store.with_sampler(sampler).names([REQUEST]) for sampler in (store.sampler, later, replace(later, eta=0.5))
    )
    assert same == before
    assert (changed.condition, changed.clip != before.clip) == (before.condition, True)
