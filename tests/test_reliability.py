import numpy as np
import pytest

from anialign.reliability import krippendorff_alpha

# Four observers and twelve units, with gaps: from Krippendorff's "Computing Krippendorff's Alpha-Reliability".
OBSERVERS = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]


@pytest.mark.parametrize(("nominal", "published"), [(True, 0.743), (False, 0.849)])
def test_alpha_matches_the_published_example(nominal, published):
    units, values = np.array(
        [(unit, int(value)) for row in OBSERVERS for unit, value in enumerate(row) if value != "."]
    ).T
    assert krippendorff_alpha(units, values, nominal) == pytest.approx(published, abs=5e-4)
