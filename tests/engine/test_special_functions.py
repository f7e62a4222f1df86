import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from posterity_engine.compiled import elementary, quadrature
from posterity_engine.compiled import special as ours

SIGNED = np.concatenate(
    [-np.geomspace(700, 1e-300, 400), [0.0], np.geomspace(1e-300, 700, 400), np.linspace(-9, 9, 400)]
)
POSITIVE = np.concatenate([np.geomspace(1e-300, 1e300, 600), np.linspace(0.3, 12, 400)])
MODERATE = np.geomspace(1e-6, 60, 300)


def apply(function, values):
    compiled = numba.njit(lambda x: function(x), error_model="numpy")
    return np.array([compiled(value) for value in values])


@pytest.mark.parametrize(
    ("function", "truth", "values", "tolerance"),
    [
        (elementary.exp, np.exp, [*SIGNED, -1e9, -np.inf, np.inf, np.nan], 1e-15),
        (elementary.expm1, np.expm1, [*SIGNED, -1e9, np.nan], 1e-15),
        (elementary.log, np.log, [*POSITIVE, 1.0, 0.0, -1.0, np.inf, np.nan], 1e-15),
        (elementary.log1p, np.log1p, [*POSITIVE, *-np.geomspace(1e-300, 0.999, 200), np.inf], 1e-15),
        (ours.normal_cdf, special.ndtr, np.linspace(-37, 9, 900), 1e-12),
        (ours.digamma_gap, lambda x: np.log(x) - special.digamma(x), MODERATE, 1e-12),
        (
            ours.stirling_error,
            lambda x: special.gammaln(x) - (x - 0.5) * np.log(x) + x - ours.LOG_SQRT_2PI,
            MODERATE,
            1e-10,
        ),
    ],
)
def test_matches_scipy(function, truth, values, tolerance):
    with np.errstate(all="ignore"):
        assert_allclose(apply(function, values), truth(np.array(values)), rtol=tolerance)


@pytest.mark.parametrize("width", [0.02, 0.1, 0.3, 0.6, 1.2, 3.0, 9.0, 30.0])
def test_probability_rules_average_a_step_of_that_sharpness(width):
    first, last = quadrature.probability_rule(width)
    for shift in np.linspace(-2, 2, 9):
        average = quadrature.WEIGHTS[first:last] @ special.ndtr(shift + width * quadrature.NODES[first:last])
        assert average == pytest.approx(stats.norm.cdf(shift / np.hypot(1, width)), abs=2e-4)
