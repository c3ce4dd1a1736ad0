import pytest

from anialign.config.params import read_changes
from anialign.config.settings import GenerateSettings, GeneratorSettings, Settings
from anialign.errors import UserError
from anialign.models.generators.base import Shortcuts
from anialign.models.generators.cogvideox import PRESETS
from anialign.models.generators.spec import GeneratorSpec
from anialign.models.sampling.calibration import GroupMeans, drafts_for, kept_gap, with_previews
from anialign.models.sampling.mining import Scored


def groups(*rewards, acting=0.01):
    return [[Scored(f"{g}/{n}", reward, acting) for n, reward in enumerate(group)] for g, group in enumerate(rewards)]


@pytest.mark.parametrize(
    ("draft", "sound"),
    [
        (groups([0.78, 0.42], [0.58, 0.4]), True),
        (groups([0.7, 0.3], [0.5, 0.3]), False),
        (groups([0.8, 0.7], [0.6, 0.5]), False),
        (groups([0.8, 0.4], [0.6, 0.4], acting=0.008), False),
    ],
    ids=["nearly the same", "worse winners", "little to tell apart", "stiller"],
)
def test_a_draft_has_to_keep_the_winners_the_gap_and_the_motion(draft, sound):
    assert GroupMeans.of(draft).as_good_as(GroupMeans.of(groups([0.8, 0.4], [0.6, 0.4]))) == sound


def test_a_preview_is_worth_the_final_gap_of_the_pair_that_it_chooses():
    finished = groups([0.9, 0.5, 0.1], [0.2, 0.4, 0.3])
    assert kept_gap(finished, finished) == 1
    # 0.4 of the first group's 0.8, and nothing of the second's 0.2, which the preview drops.
    assert kept_gap(groups([0.3, 0.4, 0.1], [0.5, 0.5, 0.5]), finished) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("kept", "scoring_seconds", "preview", "least_noise"),
    [
        ({4: 0.7, 7: 0.92, 10: 0.97}, 8, 7, 0.65),
        # 2 candidates are spared 16 passes of a second each, and 2 are scored twice.
        ({4: 0.7, 7: 0.92, 10: 0.97}, 17, 0, 0.65),
        ({4: 0.95, 7: 0.6, 10: 0.97}, 8, 10, 0.5),
        ({4: 0.95, 7: 0.95, 10: 0.6}, 8, 0, 0),
    ],
)
def test_the_earliest_preview_that_stays_right_is_used_if_it_pays(kept, scoring_seconds, preview, least_noise):
    shortcuts = with_previews(Shortcuts(20, 0.5), PRESETS["cogvideox-5b"].sampler, 4, kept, 1, scoring_seconds)
    assert shortcuts == Shortcuts(20, 0.5, preview, least_noise)


def test_drafts_are_tried_cheapest_first_and_a_distilled_model_has_none():
    ordinary = PRESETS["cogvideox-5b"].sampler
    assert [draft.sampler(ordinary).passes for draft in drafts_for(ordinary)] == [30, 45, 75]
    assert drafts_for(GeneratorSpec(GeneratorSettings(model="wan2.2-a14b", steps=4, guidance=1)).sampler) == []


def test_what_was_measured_on_one_sampler_is_not_used_for_another():
    assert GeneratorSpec(GeneratorSettings()).shortcuts(GenerateSettings()) != Shortcuts()
    assert GeneratorSpec(GeneratorSettings(guidance=2)).shortcuts(GenerateSettings()) == Shortcuts()


def test_the_users_own_values_come_before_calibrated_ones_and_the_papers_settings_take_none():
    generator, calibrated = GeneratorSpec(GeneratorSettings(model="cogvideox-5b")), Shortcuts(20, 0.5, 4, 0.8)
    assert generator.shortcuts(GenerateSettings(preview=0), calibrated) == Shortcuts(20, 0.5, 0, 0.8)
    paper = Settings().changed(read_changes("paper"))
    shortcuts = generator.shortcuts(paper.generate, calibrated)
    assert (
        shortcuts.group_passes(generator.sampler, 4),
        generator.tuning(paper, shortcuts, "gapo", 9).least_noise,
    ) == (
        400,
        0,
    )
    with pytest.raises(UserError, match="preview is 20, but a candidate has 20 steps"):
        generator.shortcuts(GenerateSettings(preview=20), calibrated)
