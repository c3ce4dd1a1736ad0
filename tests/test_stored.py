"""Samples of each stored format. Later releases must open them as they are, or through a migration."""

import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

from anialign import Reward
from anialign.data.answers import AnswerLog, feedback_tables, standing_answers
from anialign.errors import UserError
from anialign.io.formats import read_manifest
from anialign.io.video import read_frames
from anialign.models.generators.lora.loading import set_loras
from anialign.models.generators.spec import LazyGenerator

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def candidate(load):
    """The candidate's files, and the scores that the stored reward gave it when it was stored."""
    [group] = read_manifest(STORED / "candidates-1", "candidates")["groups"]
    files = {name: STORED / "candidates-1" / group["candidates"][0][name] for name in ("clip", "image", "condition")}
    return {**group["candidates"][0], **files, "prompt": group["prompt"], "scores": load(STORED / "scores-1.json")}


def test_a_stored_reward_gives_the_scores_that_it_gave_except_that_motion_is_acting(candidate, drawn):
    reward = Reward.load(STORED / "reward-1")
    scores = reward.score(candidate["clip"], candidate["prompt"], candidate["image"]).iloc[0]
    kept = {
        name: candidate["scores"][name] for name in ("smoothness", "appeal", "text_consistency", "image_consistency")
    }
    # Wide enough for a processor without bf16.
    assert scores[list(kept)].to_dict() == pytest.approx(kept, abs=0.06)
    # Characters are outlined more tightly than they were.
    assert scores["character_consistency"] == pytest.approx(candidate["scores"]["character_consistency"], abs=0.1)
    (acted, prompt, image), frozen = drawn(), drawn(weak_motion=1)[0]
    acting, still = reward.score([acted, frozen], prompt, image)["motion"]
    assert acting > 0.5 > 0.05 > still


def test_a_stored_candidate_is_what_its_seed_samples_and_a_stored_adapter_changes_it(candidate):
    generator = LazyGenerator.behind(STORED / "adapter-1")
    stored = load_file(STORED / "candidates-1" / candidate["latents"])["latents"]
    job = load_file(candidate["condition"]), generator.model.encode_text(""), [candidate["seed"]], generator.sampler
    assert (generator.model.sample(*job)[0] - stored).abs().max() < 0.01
    assert read_frames(candidate["clip"]).shape == (9, 64, 64, 3)
    set_loras(generator.model, generator.adapter(STORED / "adapter-1"))
    assert (generator.model.sample(*job)[0] - stored).abs().max() > 0.01


def test_an_adapter_of_each_format_names_its_base():
    for folder in ("adapter-1", "adapter-2"):
        assert len(LazyGenerator.behind(STORED / folder).adapter(STORED / folder)) == 1


@pytest.mark.parametrize("folder", ["answers-1", "answers-2"])
@pytest.mark.parametrize("name", ["ratings.db", "answers.jsonl"])
def test_stored_answers_open_from_the_database_and_from_its_copy(tmp_path, monkeypatch, folder, name):
    """Format 2's sample also has a rater who was removed."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED / folder / name, name)
    AnswerLog(Path("ratings.db"), Path("answers.jsonl")).synchronised()
    standing = standing_answers(Path("answers.jsonl"))
    assert [(answer.mode, answer.simulated) for answer in standing] == [
        ("rate", True),
        ("pick", True),
        ("compare", True),
    ]
    [(_, ratings), (_, votes)] = feedback_tables(standing, Path("answers.jsonl"), [1, 5])
    assert (ratings.rows["motion"].tolist(), votes.rows["overall"].tolist()) == (["4.0"], ["left"])


@pytest.mark.parametrize("kind", ["reward", "adapter", "candidates"])
def test_a_newer_format_is_refused_by_name(tmp_path, kind):
    (tmp_path / f"{kind}.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match=f"{kind} format 99 is newer"):
        read_manifest(tmp_path, kind)
