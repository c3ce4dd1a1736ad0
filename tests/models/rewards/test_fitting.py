import numpy as np
import pytest

from anialign.models.rewards.anime.heads.agreement import duels, one_against_the_rest, over_sources, spearman
from anialign.models.rewards.anime.heads.assessment import assess, warnings_about
from anialign.models.rewards.anime.heads.feedback import Feedback, consensus
from anialign.models.rewards.anime.heads.fitting import fit_head
from anialign.models.rewards.anime.heads.head import EvidenceTable, scores

NO_VOTES, NO_MISMATCHES = np.zeros((0, 3), int), np.zeros(0)
RATED, NO_OVERALL = {"training_clips": 200}, {"answers": 0}
SOURCES = np.repeat(np.arange(50), 4).astype(str)


def table(cues, embedding, gate):
    return EvidenceTable(cues, embedding, gate, embedding[:, None])


def world(seed):
    """Quality hangs on the first cue and on one direction of the embedding. The measure knows nothing of it."""
    rng = np.random.default_rng(seed)
    evidence = table(rng.uniform(size=(200, 3)), rng.normal(size=(200, 8)), np.ones(200))
    return evidence, 0.25 + 0.5 * evidence.cues[:, 1] + 0.1 * evidence.embedding[:, 0], rng


def test_a_head_learns_the_ratings_and_their_scale():
    (evidence, quality, rng), (unseen, truth, _) = world(0), world(1)
    head = fit_head(Feedback(evidence, SOURCES, quality + rng.normal(0, 0.05, 200), NO_VOTES), NO_MISMATCHES)
    assert np.abs(scores(head, unseen) - truth).mean() < 0.02


def test_a_head_learns_from_votes_with_ties_alone():
    (evidence, quality, _), (unseen, truth, _) = world(0), world(1)
    lead = quality[0::2] - quality[1::2]
    votes = np.column_stack([range(0, 200, 2), range(1, 200, 2), np.sign(lead) * (np.abs(lead) > 0.1)]).astype(int)
    head = fit_head(Feedback(evidence, SOURCES, np.full(200, np.nan), votes), NO_MISMATCHES)
    assert (votes[:, 2] == 0).sum() > 10
    assert spearman(scores(head, unseen), truth) > 0.9


def test_a_head_is_never_kept_over_a_better_measure():
    evidence, _, _ = world(0)
    assert fit_head(Feedback(evidence, SOURCES, evidence.cues[:, 0] ** 3, NO_VOTES), NO_MISMATCHES) is None


def test_no_ratings_can_teach_a_head_that_a_fault_is_good():
    evidence, quality, _ = world(0)
    head = fit_head(Feedback(evidence, SOURCES, quality - 0.2 * evidence.cues[:, 2], NO_VOTES), NO_MISMATCHES)
    assert head.cue_weights[2] == 0


def test_a_head_trained_with_mismatches_marks_them_down():
    evidence, quality, rng = world(0)
    wrong = table(evidence.cues * [1, 0.2, 1], evidence.embedding, evidence.gate)
    evidence.cues[:, 1] = 0.6 + 0.4 * evidence.cues[:, 1]
    head = fit_head(Feedback(evidence, SOURCES, quality, NO_VOTES), rng.uniform(0, 0.2, 200))
    assert (scores(head, wrong) < 0.25 * scores(head, evidence)).all()


def test_a_harsh_raters_clips_are_not_marked_down():
    # Both rate clips 0 to 9, where the harsh one gives 0.4 less. Clips 10 and 11 are equally good.
    clips, raters = (
        np.array([*range(10), *range(10), 10, 11]),
        np.array(["kind"] * 10 + ["harsh"] * 10 + ["kind", "harsh"]),
    )
    _, means = consensus(clips, raters, np.array([0.7] * 10 + [0.3] * 10 + [0.9, 0.5]))
    assert means[10] == pytest.approx(means[11], abs=0.01)


def test_pairs_are_counted_within_groups_and_equal_scores_count_half():
    evidence = table(np.zeros((5, 1)), np.zeros((5, 1)), np.ones(5))
    groups, ratings = np.array(list("aaabb")), np.array([0.9, 0.5, 0.1, np.nan, np.nan])
    feedback = Feedback(evidence, groups, ratings, np.array([[3, 4, -1], [3, 4, 0]]))
    assert duels(np.array([0.5, 0.5, 0.6, 0.1, 0.2]), feedback, groups).sum(axis=0).tolist() == [1.5, 4]


def test_rater_agreement_matches_a_hand_worked_spearman():
    # One swap among five ranks: 1 - 6 * 2 / 120.
    values = np.array([1.0, 2, 3, 4, 5, 1, 2, 3, 5, 4])
    assert one_against_the_rest(np.tile(range(5), 2), np.repeat(["a", "b"], 5), values) == pytest.approx(0.9)


def test_the_jackknife_of_a_mean_is_students_interval():
    values = np.repeat([0.0, 0.2], 10)
    interval = over_sources(lambda keep: values[keep].mean(), np.arange(20), -1)
    assert interval == pytest.approx({"mean": 0.1, "low": 0.05198, "high": 0.14802}, abs=1e-5)


def test_a_reward_that_only_tells_generators_apart_is_called_near_chance():
    evidence, _, rng = world(0)
    generators = np.tile(["weak", "weak", "strong", "strong"], 50)
    level = 0.5 * (generators == "strong")
    test = Feedback(evidence, SOURCES, level + rng.uniform(0, 0.3, 200), NO_VOTES)
    shortcut = assess(level + rng.uniform(0, 0.01, 200), test, SOURCES, generators, level)
    assert shortcut["spearman"]["mean"] > 0.6
    assert "cannot be told from chance for motion" in warnings_about({"motion": shortcut | RATED}, NO_OVERALL)[0]
    assert warnings_about({"motion": assess(test.rating, test, SOURCES, generators, level) | RATED}, NO_OVERALL) == []


def test_the_headline_pairs_only_clips_of_one_prompt():
    evidence, quality, _ = world(0)
    prompts, one_generator = np.tile(["runs", "runs", "hops", "hops"], 50), np.full(200, "x")
    assert (
        assess(quality, Feedback(evidence, SOURCES, quality, NO_VOTES), prompts, one_generator, quality)["pairs"] == 100
    )
