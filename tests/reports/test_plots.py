import pytest
from hypothesis import given
from hypothesis import strategies as st

from anialign.reports.plots import scale_over
from anialign.reports.training import training_section


@given(st.lists(st.floats(-1e4, 1e4).map(lambda value: round(value, 5)), min_size=1))
def test_a_scale_holds_every_value_with_few_ticks(values):
    scale = scale_over(values)
    assert all(0 <= scale.place(value) <= 1 for value in values)
    assert 2 <= len(scale.ticks) <= 6


def test_a_training_curve_has_its_limit_and_its_interval(tmp_path):
    history = [{"step": 0, "drift": 1.0}, {"step": 8, "drift": 1.2, "validation_gain": 0.05, "validation_error": 0.01}]
    plots = {title: plot for title, _, plot in training_section({"gapo": history}, [], {}, tmp_path, 2.0)["plots"]}
    assert (plots["Drift"]["limits"], plots["Drift"]["y"].high) == ({"limit": 2.0}, 2.0)
    gain = plots["Gain in reward"]
    band = [gain["y"].low + y * (gain["y"].high - gain["y"].low) for _, y in gain["lines"]["gapo"]["band"]]
    assert band == pytest.approx([0.0304, 0.0696], abs=1e-4)
