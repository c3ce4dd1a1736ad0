"""What overall answers, spoiled copies and many ratings teach, on made-up evidence whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from anialign.models.rewards.anime.heads import fitting
from anialign.models.rewards.anime.heads.agreement import spearman
from anialign.models.rewards.anime.heads.assessment import answers_wanted, pair_accuracy
from anialign.models.rewards.anime.heads.default import Example, fit_default
from anialign.models.rewards.anime.heads.feedback import Copies, Feedback
from anialign.models.rewards.anime.heads.head import EvidenceTable, Head, scores
from anialign.models.rewards.anime.heads.preference import fit_preference, with_scores

NO_VOTES, NO_MISMATCHES, EQUAL = np.zeros((0, 3), int), np.zeros(0), np.ones(3)


def table(count, rng):
    frames = rng.normal(size=(count, 4, 6))
    return EvidenceTable(rng.uniform(size=(count, 3)), frames.mean(axis=1), np.ones(count), frames)


def shots(count):
    return (np.arange(count) // 4).astype(str)


def takes(count, seed):
    """Scores spread about as far as those of real takes do."""
    look = table(count, np.random.default_rng(seed))
    return with_scores(look, 0.3 + 0.4 * look.cues, EQUAL)


def test_two_dozen_kept_and_rejected_takes_teach_which_score_counts():
    evidence, unseen = takes(24, 0), takes(400, 1)
    preference = fit_preference(Feedback(evidence, shots(24), 1.0 * (evidence.cues[:, 1] > 0.5), NO_VOTES), EQUAL)
    assert preference.weights.sum() == pytest.approx(3)
    assert preference.weights[0] > 1.8
    assert preference.weights.min() > 0.39
    assert spearman(preference.totals(unseen), unseen.cues[:, 1]) > spearman(unseen.cues[:, 0], unseen.cues[:, 1]) + 0.2


def test_picks_teach_a_taste_that_no_score_holds():
    evidence, unseen = takes(80, 0), takes(400, 1)
    lead = evidence.embedding[0::2, 0] - evidence.embedding[1::2, 0]
    votes = np.column_stack([range(0, 80, 2), range(1, 80, 2), np.sign(lead)]).astype(int)
    preference = fit_preference(Feedback(evidence, shots(80), np.full(80, np.nan), votes), EQUAL)
    assert spearman(preference.totals(unseen), unseen.embedding[:, 0]) > 0.6
    assert 0 < preference.totals(unseen).min() < preference.totals(unseen).max() < 1


@pytest.mark.parametrize("count", [7, 40])
def test_too_few_answers_or_ones_that_agree_with_the_settings_change_nothing(count):
    evidence = takes(count, 0)
    ratings = evidence.cues[:, 1 if count < 8 else 0]
    preference = fit_preference(Feedback(evidence, shots(count), ratings, NO_VOTES), EQUAL)
    assert (preference.weights.tolist(), preference.taste) == ([1, 1, 1], None)


def test_copies_stop_a_head_from_leaning_on_what_recoding_changes():
    rng = np.random.default_rng(0)
    evidence, clean = table(120, rng), table(20, rng)
    # Two features tell the quality equally well, and recoding shifts one of them.
    evidence.embedding[:, 1] = evidence.embedding[:, 0]
    recoded = replace(clean, embedding=clean.embedding + np.eye(6)[1])
    feedback = Feedback(evidence, shots(120), 0.5 + 0.2 * evidence.embedding[:, 0], NO_VOTES)
    heads = [
        fitting.fit_head(replace(feedback, copies=copies), NO_MISMATCHES)
        for copies in (Copies.none(), Copies(clean, recoded, shots(20), np.ones(20, bool)))
    ]
    plain, guarded = (np.abs(scores(head, recoded) - scores(head, clean)).mean() for head in heads)
    assert guarded < 0.01 < 0.05 < plain
    assert spearman(scores(heads[1], evidence), feedback.rating) > 0.95


@pytest.mark.parametrize("depends_on_order", [True, False])
def test_a_network_is_chosen_only_where_the_order_of_frames_matters(depends_on_order, tmp_path):
    rng = np.random.default_rng(0)
    evidence, unseen = table(1000, rng), table(300, rng)

    def quality(rows):
        growth = rows.frames[:, -1, 0] - rows.frames[:, 0, 0]
        return 0.3 + 0.4 * rows.cues[:, 1] + 0.08 * growth * depends_on_order

    ratings = quality(evidence) + rng.normal(0, 0.05, 1000)
    fitting.fit_head(Feedback(evidence, shots(1000), ratings, NO_VOTES), NO_MISMATCHES).save(tmp_path / "head")
    head = Head.load(tmp_path / "head")
    assert bool(head.network) == depends_on_order
    assert spearman(scores(head, unseen), quality(unseen)) > 0.93


def test_a_default_head_leans_on_the_cue_that_damage_lowers_and_recoding_does_not():
    rng, examples = np.random.default_rng(0), []
    for _ in range(30):
        clean = dict(zip(("sound", "fragile"), rng.normal(0, 0.3, 2), strict=True))
        examples += [
            Example(clean, {name: value - 1 for name, value in clean.items()}, 1),
            Example(clean, clean | {"fragile": clean["fragile"] + rng.normal()}, None),
            Example(clean, clean, 0),
        ]
    weights = fit_default(examples, ["sound", "fragile"])[1]
    assert weights["sound"] > 1 > 0.1 > weights["fragile"]


def test_a_few_pairs_that_all_agree_are_not_called_certain_and_more_answers_are_asked_for():
    def verdict(count):
        ratings = np.arange(count) % 2.0
        feedback = Feedback(takes(count, 0), (np.arange(count) // 2).astype(str), ratings, NO_VOTES)
        accuracy, pairs = pair_accuracy(ratings, feedback, feedback.source)
        return accuracy["low"], answers_wanted(count, accuracy, pairs)

    # Wilson's lower bound for 6 of 6 is 0.61.
    assert verdict(12) == (pytest.approx(0.61, abs=0.005), 40)
    assert verdict(200)[1] == 0
