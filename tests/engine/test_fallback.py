"""`auto`: when it samples, and what it says."""

import numpy as np
import pytest
from scipy import stats

import reference
from fitting import fit, model, warning
from posterity_engine.assess import leave_one_out
from posterity_engine.errors import FitError
from posterity_engine.fit import fit as fit_model
from posterity_engine.inla import approximate
from posterity_engine.posterior.draws import joint_draws
from posterity_engine.posterior.stored import from_table, to_table


@pytest.fixture
def separated(rng):
    x = np.sort(rng.normal(size=16))
    return reference.Glm("binomial", "logit", np.column_stack([np.ones(16), x]), 1.0 * (x > 0), prior_sd=20)


def test_a_good_approximation_is_kept(rng):
    result = fit(**reference.simulate(rng, "poisson", "log", 80, [0.3], intercept=1).request())
    assert (result["method"], result["diagnostics"]["fallback_reason"]) == ("inla", None)


def test_a_bad_one_is_sampled_and_the_reason_given(separated):
    result = fit(**separated.request())
    check = result["diagnostics"]["approximation"]
    assert (result["method"], check["reliable"], warning(result, "approximation_unreliable")) == ("mcmc", False, None)
    assert result["diagnostics"]["fallback_reason"] == check["reason"]
    assert max(reference.parameter_misses(separated, reference.sample(separated, 17), result).values()) < 1


def test_inla_never_samples(separated):
    result = fit(**separated.request(), method="inla")
    assert (result["method"], result["warnings"][0]["code"]) == ("inla", "approximation_unreliable")


def test_beyond_the_budget_it_returns_the_approximation_flagged(separated):
    tight = model(**separated.request())
    tight.control.budget = 1e6
    result = fit_model(tight).result
    assert result["method"] == "inla"
    assert "budget" in warning(result, "approximation_unreliable")


def test_it_samples_where_no_mode_is_found(rng, monkeypatch):
    def fail(*_):
        raise FitError("no_convergence", "No mode.")

    monkeypatch.setattr(approximate, "find_peaks", fail)
    glm = reference.simulate(rng, "gamma", "log", 30, [0.4])
    result = fit(**glm.request(), mcmc={"min_ess": 16_000})
    assert result["diagnostics"]["fallback_reason"] == "the approximation found no mode"
    assert max(reference.misses(glm, reference.sample(glm), result).values()) < 1


def test_rows_that_the_approximation_cannot_refit_are_sampled(rng, monkeypatch):
    monkeypatch.setattr(leave_one_out, "_REFIT_BUDGET", 0)
    glm = reference.simulate(rng, "poisson", "log", 20, [0.2], intercept=2)
    glm.y[:2] = 60, 75
    glm.x[:2, 1] = 4, -4
    alone, rows = (fit(**glm.request(), method=method)["observations"] for method in ("inla", "auto"))
    row = alone["flag"].index("unreliable")
    assert "unreliable" not in rows["flag"]
    assert rows["fitted"] == alone["fitted"]
    assert rows["log_cpo"][row] == pytest.approx(reference.leave_one_out(glm, reference.sample(glm), row)[0], abs=0.1)


def test_an_approximation_gives_the_joint_draws_of_a_long_run(rng):
    g, x = np.repeat(range(8), 6), rng.normal(2, 1, 48)
    columns = {
        "y": rng.poisson(np.exp(0.4 * x + rng.normal(0, 0.6, 8)[g])),
        "x": x,
        "g": g,
        "h": np.resize(range(6), 48),
    }
    found, truth = (
        joint_draws(from_table(to_table(fit_model(fitted).posterior)), 20_000, 1, ["Intercept|h"])[0]
        for method in ("inla", "mcmc")
        if (
            fitted := model(
                columns, "y ~ x + (1 | g) + (1 | h)", family="poisson", method=method, mcmc={"draws": 15_000}
            )
        )
    )
    for p in (0.025, 0.5, 0.975):
        below = (truth < np.quantile(found, p, axis=1)[:, None]).mean(axis=1)
        assert below == pytest.approx([p] * len(truth), abs=0.04 if p == 0.5 else 0.0125)
    # The sizes of the effects follow their sds, too.
    found, truth = (stats.spearmanr(np.vstack([each, np.abs(each[4:])]), axis=1)[0] for each in (found, truth))
    assert np.abs(found - truth).max() < 0.08
