"""Every registered family and link inherits these."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from posterity_engine.assess.cavities import log_likelihoods
from posterity_engine.compiled.arrays import BLOCK
from posterity_engine.compiled.intrinsics import invoke
from posterity_engine.families import FAMILIES
from posterity_engine.families.ordinal import cutpoint_constants
from reference import TYPICAL, log_density, observation

PAIRS = [(family, link) for family in FAMILIES.values() for link in family.links]
call = numba.njit(lambda address, arguments: invoke(address, arguments))


def parameters_for(family, value):
    """As the reference takes them, and as the engine does."""
    if family.is_ordinal:
        cutpoints = np.array([-1.0, 0.0, 0.1, 0.9]) * np.sqrt(value)
        return cutpoints, np.array([*np.diff(cutpoints), *cutpoint_constants(np.ones(4), np.zeros(4), 0.0)])
    values = [value, *TYPICAL.get(family.name, [])[1:]]
    values[-1] = value / (1 + value) if "zero_inflated" in family.name else values[-1]
    values[0] = min(values[0], 3.0) if family.is_logged else values[0] + 5 * (family.name == "beta")
    return values, np.array(values)


class Rows:
    def __init__(self, family, link, parameter, is_censored, rng):
        self.family, self.link, (values, self.parameters) = family, link, parameters_for(family, parameter)
        self.likelihood, self.count = family.likelihood(link, is_censored=is_censored), BLOCK
        self.eta = rng.uniform(-3, 6 if link.unit is None or family.is_exponential(link) else 1, self.count)
        self.trials = rng.choice([1, 2, 7, 400], self.count) if family.counts_successes else np.ones(self.count)
        self.truth = observation(family.name, link.name, self.eta, values, self.trials)
        self.observed = self.truth.rvs(random_state=rng).astype(float)
        self.y = np.log(self.observed) if family.is_logged else self.observed
        self.extra = self.trials.astype(float) if family.counts_successes else family.default_extra(self.y)
        self.is_censored = is_censored & (rng.random(self.count) < 0.5)
        self.extra = np.where(self.is_censored, -1.0, 1.0) if is_censored else self.extra

    def log_density(self, move=0.0):
        return log_likelihoods(self.likelihood, self.parameters, self.y, self.extra, self.eta + move)

    def derivatives(self, move=0.0):
        out, log_kernel = np.empty((3, BLOCK)), np.empty(BLOCK)
        arguments = self.count, self.y, self.extra, self.eta + move, self.parameters
        call(self.likelihood.derivatives, (*arguments, out))
        call(self.likelihood.log_kernel, (*arguments, log_kernel))
        assert_allclose(out[0], log_kernel, rtol=1e-12, atol=1e-12)
        return out[1], out[2]


VARIANTS = [(*pair, is_censored) for pair in PAIRS for is_censored in (False, True)[: 1 + bool(pair[0].censoring)]]


@pytest.fixture(
    params=[(family, link, value, is_censored) for family, link, is_censored in VARIANTS for value in (0.4, 25.0)],
    ids=lambda p: f"{p[0].name}-{p[1].name}-{p[2]}{'-censored' * p[3]}",
)
def rows(request, rng):
    return Rows(*request.param, rng)


def test_density_matches_scipy(rows):
    expected = log_density(rows.truth, rows.observed)
    if rows.is_censored.any():
        expected = np.where(rows.is_censored, rows.truth.logsf(rows.observed), expected)
    assert_allclose(rows.log_density(), expected, rtol=1e-10, atol=1e-10)


def test_cdf_matches_scipy(rows):
    found = [
        call(rows.likelihood.cdf, (*row, rows.parameters)) for row in zip(rows.y, rows.extra, rows.eta, strict=True)
    ]
    assert_allclose(found, rows.truth.cdf(rows.observed), atol=1e-10)


def test_moments_match_scipy(rows):
    fitted, mean, variance = np.empty((3, rows.count))
    call(rows.likelihood.moments, (rows.count, rows.extra, rows.eta, rows.parameters, fitted, mean, variance))
    assert_allclose(
        [fitted, mean, variance],
        [rows.truth.mean() / rows.trials, rows.truth.mean(), rows.truth.var()],
        rtol=1e-10,
        atol=1e-13,
    )


def test_derivatives_match_finite_differences(rows):
    step = 1e-6
    slope, curvature = rows.derivatives()
    assert_allclose(slope, (rows.log_density(step) - rows.log_density(-step)) / (2 * step), rtol=1e-5, atol=1e-5)
    assert_allclose(
        curvature, (rows.derivatives(-step)[0] - rows.derivatives(step)[0]) / (2 * step), rtol=1e-5, atol=1e-6
    )


def test_draws_follow_the_distribution(rows, rng):
    draws = np.array([rows.family.draw(rng, rows.link, rows.eta, abs(rows.extra), rows.parameters) for _ in range(20)])
    below = rows.truth.cdf(draws - rows.family.is_discrete)
    uniform = below + rng.random(draws.shape) * (rows.truth.cdf(draws) - below)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(("family", "link", "is_censored"), VARIANTS, ids=lambda each: getattr(each, "name", each))
def test_far_predictors_give_finite_derivatives(family, link, is_censored, rng):
    rows = Rows(family, link, 2.0, is_censored, rng)
    for move in (-60.0, 60.0):
        assert np.isfinite([rows.log_density(move), *rows.derivatives(move)]).all()


def density_of(name, y, mean, parameter):
    family, y = FAMILIES[name], np.array([y], float)
    return log_likelihoods(
        family.likelihood(family.links[0]), np.array([parameter]), y, family.default_extra(y), np.log([mean])
    )[0]


def test_huge_counts_and_sizes_keep_their_digits():
    assert density_of("poisson", 1e15, 1e15, 1.0) == pytest.approx(-0.5 * np.log(2 * np.pi * 1e15), abs=1e-9)
    assert density_of("negative_binomial", 3, 2.5, 1e14) == pytest.approx(stats.poisson.logpmf(3, 2.5), abs=1e-10)
    assert density_of("negative_binomial", 3e12, 2e12, 2.0) == pytest.approx(
        stats.gamma.logpdf(3e12, 2, scale=1e12), abs=1e-9
    )


def test_a_censored_gamma_tail_is_exact_where_it_underflows():
    """With a whole shape, P(Y > y) is a finite Poisson sum."""
    family, x = FAMILIES["gamma"], np.array([300.0, 470.0, 490.0, 5000.0, 1e9])
    likelihood = family.likelihood(family.links[0], is_censored=True)
    found = log_likelihoods(likelihood, np.array([6.0]), x / 6, -np.ones(5), np.zeros(5))
    assert_allclose(found, special.logsumexp(stats.poisson.logpmf(np.c_[:6], x), axis=0), rtol=1e-11)


def test_probit_tail_is_exact():
    family, eta = FAMILIES["binomial"], np.array([-40.0, -8.0, 8.0])
    found = log_likelihoods(family.likelihood(family.links[1]), np.ones(1), np.ones(3), np.ones(3), eta)
    assert_allclose(found, special.log_ndtr(eta), rtol=1e-11)
