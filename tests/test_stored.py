"""Samples of each stored format. Later releases must open them as they are, or through a migration."""

from pathlib import Path

import pytest
from safetensors.torch import load_file

from anialign import Reward
from anialign.formats import read_manifest
from anialign.models.generator.loras import wear
from anialign.models.generator.source import Source
from anialign.video import read_frames

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def candidate(load):
    """The candidate's files, and the scores that the stored reward gave it when it was stored."""
    [group] = read_manifest(STORED / "candidates-1", "candidates")["groups"]
    files = {name: STORED / "candidates-1" / group["candidates"][0][name] for name in ("clip", "image", "condition")}
    return {**group["candidates"][0], **files, "prompt": group["prompt"], "scores": load(STORED / "scores-1.json")}


def test_a_stored_reward_gives_the_scores_that_it_gave(candidate):
    scores = Reward.load(STORED / "reward-1").score(candidate["clip"], candidate["prompt"], candidate["image"]).iloc[0]
    # Wide enough for a processor without bf16.
    assert scores[list(candidate["scores"])].to_dict() == pytest.approx(candidate["scores"], abs=0.06)


def test_a_stored_candidate_is_what_its_seed_samples_and_a_stored_adapter_changes_it(candidate):
    source = Source.behind(STORED / "adapter-1")
    stored = load_file(STORED / "candidates-1" / candidate["latents"])["latents"]
    job = load_file(candidate["condition"]), source.generator.encode_text(""), [candidate["seed"]], source.sampler
    assert (source.generator.sample(*job)[0] - stored).abs().max() < 0.01
    assert read_frames(candidate["clip"]).shape == (9, 64, 64, 3)
    wear(source.generator, source.adapter(STORED / "adapter-1"))
    assert (source.generator.sample(*job)[0] - stored).abs().max() > 0.01
