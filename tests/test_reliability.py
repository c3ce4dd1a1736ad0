import numpy as np
import pytest

from anialign.reliability import alpha_interval, krippendorff_alpha

# Four observers and twelve units, with gaps: from Krippendorff's "Computing Krippendorff's Alpha-Reliability".
OBSERVERS = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]


@pytest.mark.parametrize(("nominal", "published"), [(True, 0.743), (False, 0.849)])
def test_alpha_matches_the_published_example(nominal, published):
    units, values = np.array(
        [(unit, int(value)) for row in OBSERVERS for unit, value in enumerate(row) if value != "."]
    ).T
    assert krippendorff_alpha(units, values, nominal) == pytest.approx(published, abs=5e-4)


def test_alphas_interval_holds_the_true_agreement_about_19_times_in_20():
    rng, units = np.random.default_rng(0), np.repeat(np.arange(60), 3)
    # The clips vary by 4 and the raters' noise by 1, so the true alpha is 4 / 5.
    intervals = [alpha_interval(units, rng.normal(0, 2, 60)[units] + rng.normal(size=180)) for _ in range(400)]
    assert np.mean([low < 0.8 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.03)


def test_alpha_has_no_interval_on_nine_shared_clips_or_when_one_clip_has_all_the_variation():
    units = np.repeat(np.arange(10), 2)
    assert alpha_interval(units[1:], np.arange(19)) is None
    assert alpha_interval(units, np.array([3] * 18 + [4, 5])) is None
