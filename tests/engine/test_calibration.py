import pytest

from calibration import p_values


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_mixed_models_are_calibrated(family):
    assert {name: p for name, p in p_values(family, runs=150, seed=0).items() if p < 0.001} == {}
