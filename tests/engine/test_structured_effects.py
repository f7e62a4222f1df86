"""With a normal likelihood and fixed hyperparameters, every effect is a Gaussian process with a closed form."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import structured_reference as truth
from fitting import fit, fixed, model, normal, numbers
from posterity_engine.effects import EFFECTS
from posterity_engine.fit import fit as fit_model
from posterity_engine.model.new_rows import read_new_rows
from posterity_engine.posterior.draws import as_draws, joint_draws
from posterity_engine.posterior.predict import predict
from posterity_engine.posterior.predictor import JointPredictor
from posterity_engine.posterior.stored import from_table, to_table

SIGMA, SD, ROWS, NEW = 0.4, 0.8, 70, 14
# Two components, a pair, and two islands.
EDGES = [*truth.lattice_edges(3, 4), [12, 13], [13, 14], [14, 12], [14, 15], [16, 17]]
GRAPHS = {"map": {"edges": EDGES, "nodes": [18, 19]}}


@dataclass
class Case:
    terms: str
    covariance: np.ndarray  # over the fitted rows and then the new ones
    columns: dict
    priors: dict
    flat: list = field(default_factory=list)  # columns whose coefficients have flat priors
    tolerance: float = 1e-6


def gapped(rng, new=(-3, 0, 7, 41, 45, 60)):
    seen = rng.choice(np.delete(np.arange(1, 41), [6, 7, 8, 20]), ROWS)
    return np.concatenate([seen, new, seen[: NEW - len(new)]]).astype(float)


def same(labels):
    return labels[:, None] == labels


def build(kind, rng):
    t, uneven = gapped(rng), rng.gamma(2, 3, ROWS + NEW).round(2)
    g, area = np.append(rng.integers(0, 3, ROWS + NEW - 2), [3, 3]), rng.integers(0, 20, ROWS + NEW)
    area[:ROWS][np.isin(area[:ROWS], [5, 16, 17, 19])], area[-4:] = 0, [5, 16, 19, 5]  # some areas have no data
    seen, map_ = t[:ROWS], truth.besag(20, EDGES, area)
    bym2 = {"sd(bym2(a))": SD, "mixing(bym2(a))": 0.7}, SD**2 * (0.3 * same(area) + 0.7 * map_)
    match kind:
        case "rw1":
            return Case("rw1(t)", SD**2 * truth.rw1(seen, t), {"t": t}, {"sd(rw1(t))": SD})
        case "rw1 uneven by":
            covariance = SD**2 * truth.rw1(uneven[:ROWS], uneven) * same(g)
            return Case("rw1(t, by = g)", covariance, {"t": uneven, "g": g}, {"sd(rw1(t))": SD})
        case "rw1 cyclic" | "rw2 cyclic":
            name, covariance = kind[:3], SD**2 * truth.cyclic(int(kind[2]), 50, seen, t)
            return Case(f"{name}(t, cyclic = true, period = 50)", covariance, {"t": t}, {f"sd({name}(t))": SD})
        case "rw2":
            return Case(
                "rw2(t)", SD**2 * truth.rw2(seen, t), {"t": t}, {"sd(rw2(t))": SD}, [t - np.unique(seen).mean()]
            )
        case "rw2 by":
            g, line = g % 3, t - np.unique(seen).mean()
            covariance, flat = SD**2 * truth.rw2(seen, t) * same(g), [line * (g == k) for k in range(3)]
            return Case("rw2(t, by = g)", covariance, {"t": t, "g": g}, {"sd(rw2(t))": SD}, flat)
        case "rw2 uneven":
            covariance, line = (
                SD**2 * truth.continuous_rw2(uneven[:ROWS], uneven),
                uneven - np.unique(uneven[:ROWS]).mean(),
            )
            return Case("rw2(t)", covariance, {"t": uneven}, {"sd(rw2(t))": SD}, [line], 0.01)
        case "ar1":
            return Case("ar1(t)", SD**2 * truth.ar1(-0.6, t), {"t": t}, {"sd(ar1(t))": SD, "rho(ar1(t))": -0.6})
        case "ar1 uneven by":
            covariance, priors = SD**2 * truth.ar1(0.7, uneven / 2) * same(g), {"sd(ar1(t))": SD, "rho(ar1(t))": 0.7}
            return Case("ar1(t, step = 2, by = g)", covariance, {"t": uneven, "g": g}, priors)
        case "s by":
            x = np.clip(uneven, uneven[:ROWS].min(), uneven[:ROWS].max())
            line = 2.5 * (x - x[:ROWS].mean()) / x[:ROWS].std(ddof=1)  # and times sd(y), which is made 1
            covariance = (SD**2 * truth.spline(x[:ROWS], x, 9) + np.outer(line, line)) * same(g)
            return Case("s(x, k = 9, by = g)", covariance, {"x": x, "g": g}, {"sd(s(x))": SD}, tolerance=1e-4)
        case "besag":
            return Case("besag(a, graph = map)", SD**2 * map_, {"a": area}, {"sd(besag(a))": SD})
        case "bym2 by":
            return Case("bym2(a, graph = map, by = g)", bym2[1] * same(g), {"a": area, "g": g}, bym2[0])
        case "space and time":
            covariance = bym2[1] + 0.25 * truth.rw1(seen, t) + 0.09 * truth.ar1(0.5, t) * same(area) + 0.04 * same(g)
            priors = bym2[0] | {"sd(rw1(t))": 0.5, "sd(ar1(t))": 0.3, "rho(ar1(t))": 0.5, "sd(Intercept|g)": 0.2}
            terms = "bym2(a, graph = map) + rw1(t) + ar1(t, by = a) + (1 | g)"
            return Case(terms, covariance, {"a": area, "t": t, "g": g}, priors)
    covariance = SD**2 * map_ + 0.25 * truth.rw1(seen, t) + 0.09 * truth.rw1(seen, t) * same(g)
    priors = {"sd(besag(a))": SD, "sd(rw1(t))": 0.5, "sd(rw1(t):g)": 0.3}
    return Case("besag(a, graph = map) + rw1(t) + rw1(t, by = g)", covariance, {"a": area, "t": t, "g": g}, priors)


KINDS = ["rw1", "rw1 uneven by", "rw1 cyclic", "rw2", "rw2 by", "rw2 cyclic", "rw2 uneven", "ar1", "ar1 uneven by"]
KINDS += ["s by", "besag", "bym2 by", "space and time", "several levels"]


def posed(case, rng):
    y = truth.draw(rng, case.covariance[:ROWS, :ROWS] + SIGMA**2 * np.eye(ROWS))
    priors = {name: fixed(value) for name, value in case.priors.items()} | {
        "sigma": fixed(SIGMA),
        "Intercept": normal(0, 2),
    }
    return {
        "columns": {name: values[:ROWS] for name, values in case.columns.items()} | {"y": y / y.std(ddof=1)},
        "formula": f"y ~ {case.terms}",
        "predict": {name: values[ROWS:] for name, values in case.columns.items()},
        "priors": priors,
        "graphs": GRAPHS,
    }


def kriged(case, y, is_joint=False):
    """Means and sds (or covariance) of the predictors; each fitted row's log CPO; and the log marginal likelihood."""
    prior, flat = case.covariance + 4, np.reshape(case.flat, (-1, ROWS + NEW)).T
    observed = prior[:ROWS, :ROWS] + SIGMA**2 * np.eye(ROWS)
    inverse = np.linalg.inv(np.block([[observed, flat[:ROWS]], [flat[:ROWS].T, np.zeros([flat.shape[1]] * 2)]]))
    across, weights = np.hstack([prior[:, :ROWS], flat]), inverse[:, :ROWS] @ y
    covariance, left_out = prior - across @ inverse @ across.T, np.diag(inverse)[:ROWS]
    sd = covariance if is_joint else np.sqrt(np.diag(covariance))
    log_cpo = stats.norm.logpdf(weights[:ROWS] / left_out, 0, left_out**-0.5)
    return across @ weights, sd, log_cpo, None if case.flat else stats.multivariate_normal(cov=observed).logpdf(y)


def test_every_effect_has_a_case():
    assert set(EFFECTS) <= {kind.split()[0] for kind in KINDS}


@pytest.mark.parametrize("method", ["inla", "mcmc"])
@pytest.mark.parametrize("kind", KINDS)
def test_matches_the_gaussian_process(kind, method, rng):
    request = posed(case := build(kind, rng), rng)
    result, (mean, sd, log_cpo, evidence) = fit(**request, method=method), kriged(case, request["columns"]["y"])
    found = np.hstack([numbers(result["observations"]["fitted"]), numbers(result["predictions"]["expected"])])
    tolerance = case.tolerance if method == "inla" else 0.07  # 4.4 standard errors of 4,000 draws
    assert_allclose((found[0] - mean) / sd, 0, atol=tolerance)
    assert_allclose(found[1] / sd, 1, atol=tolerance)
    assert_allclose(result["observations"]["log_cpo"], log_cpo, atol=2 * tolerance)
    assert result["criteria"]["log_marginal_likelihood"] == pytest.approx(evidence, abs=max(case.tolerance * 30, 1e-6))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_fit_predicts_and_draws(kind, rng):
    built = model(**posed(build(kind, rng), rng))
    outcome = fit_model(built)
    stored = from_table(to_table(outcome.posterior))
    rows = read_new_rows(
        stored.design, stored.layout, built.predict_rows.design.evaluator.selection, stored.family, None
    )
    for name, values in predict(stored, rows, built.request.quantiles, built.control).items():
        assert_allclose(values, outcome.tables["predictions"][name], rtol=1e-9, atol=1e-12)
    for name, table in outcome.effects.items():
        draws, (mean, sd) = joint_draws(stored, 4000, 1, [name])[0][1:], np.array([table["mean"], table["sd"]])
        assert_allclose(draws.mean(axis=1), mean, atol=0.08 * sd.max())
        assert_allclose(draws.std(axis=1), sd, rtol=0.06)
        if name.startswith("rw"):
            assert_allclose(draws.sum(axis=0), 0, atol=1e-7)


@pytest.mark.parametrize("kind", ["rw1", "rw2 by", "besag", "space and time"])
def test_nuts_keeps_to_the_constraints(kind, rng):
    """A uniform prior on the intercept takes away the exact draws."""
    request = posed(case := build(kind, rng), rng)
    case.covariance += 1e4
    request["priors"]["Intercept"] = {"dist": "uniform", "lower": -50, "upper": 50}
    result, (mean, sd, _, evidence) = fit(**request, mcmc={"draws": 2000}), kriged(case, request["columns"]["y"])
    found = numbers(result["observations"]["fitted"])
    assert_allclose((found[0] - mean[:ROWS]) / sd[:ROWS], 0, atol=0.1)
    assert_allclose(found[1] / sd[:ROWS], 1, atol=0.08)
    if evidence:
        flatter = np.log(np.sqrt(2 * np.pi * 10_004) / 100)
        assert result["criteria"]["log_marginal_likelihood"] == pytest.approx(evidence + flatter, abs=0.1)


def test_predictions_integrate_over_rho(rng):
    t, new = np.delete(np.arange(30.0), [9, 10]), np.array([9.0, 30, 33, 80])
    y, rhos = truth.draw(rng, truth.ar1(0.8, t) + 0.09 * np.eye(28)), np.linspace(-1, 1, 801)[1:-1]
    parts = []
    for rho in rhos:
        prior = truth.ar1(rho, np.append(t, new)) + 4
        observed = prior[:28, :28] + 0.09 * np.eye(28)
        gain = np.linalg.solve(observed, prior[:28, 28:]).T
        variance = np.diag(prior[28:, 28:] - gain @ prior[:28, 28:])
        parts.append([np.full(4, stats.multivariate_normal(cov=observed).pdf(y)), gain @ y, variance + (gain @ y) ** 2])
    weight, first, second = np.transpose(parts, (1, 0, 2))
    mean, square = ((weight * each).sum(axis=0) / weight.sum(axis=0) for each in (first, second))
    priors = {"Intercept": normal(0, 2), "sigma": fixed(0.3), "sd(ar1(t))": fixed(1)}
    found = fit({"y": y, "t": t}, "y ~ ar1(t)", priors=priors, predict={"t": new})["predictions"]["expected"]
    assert_allclose([found["mean"], found["sd"]], [mean, np.sqrt(square - mean**2)], atol=2e-3)


@pytest.mark.parametrize("length", [3000, 9000, 40_000])
def test_a_long_second_order_walk_keeps_its_digits(length, rng):
    """On a straight line, where the penalty is stiffest, it agrees with the same data on a coarse index."""
    t = np.arange(length)
    y, priors = t / length + rng.normal(size=length), {"sd(rw2(t))": {"dist": "exponential", "rate": 1}}
    fine, coarse = (
        fit({"y": y, "t": each}, "y ~ rw2(t)", priors=priors, method="inla") for each in (t, t // (length // 200))
    )
    got, want = (numbers(each["hyperparameters"]["sd(rw2(t))"]) for each in (fine, coarse))
    assert_allclose(got, want, atol=0.1 * want[1])
    assert [each["code"] for each in fine["warnings"]] == ["coarse_knots"] * (length > 10_000)


@pytest.mark.parametrize("kind", KINDS)
def test_new_rows_are_drawn_jointly(kind, rng):
    case = build(kind, rng)
    built = model(**(request := posed(case, rng)))
    posterior = as_draws(fit_model(built).posterior, 20_000, 1)
    draws = JointPredictor(posterior, built.predict_rows, 1).marginals(slice(0, NEW)).new.draws
    covariance = kriged(case, request["columns"]["y"], is_joint=True)[1][ROWS:, ROWS:]
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    assert_allclose(np.cov(draws.T) / scale, covariance / scale, atol=0.04)


def test_a_spline_goes_on_as_one_path(rng):
    x, beyond = rng.uniform(0, 1, 60), np.array([-0.6, -0.3, 1.2, 1.5, 2.0])
    built = model({"y": np.sin(6 * x) + rng.normal(0, 0.1, 60), "x": x}, "y ~ s(x)", {"x": beyond})
    [effect], [spot] = built.layout.effects, built.predict_rows.locations
    [fresh], [variance] = (
        effect.fresh(spot, np.ones((40_000, 1)), rng),
        effect.extension(spot, slice(None), np.ones((1, 1)))[0],
    )
    ahead = np.abs(beyond - np.clip(beyond, x.min(), x.max()))
    near, far = np.minimum.outer(ahead, ahead), np.maximum.outer(ahead, ahead)
    shape = near**2 * (3 * far - near) * np.equal.outer(beyond > 0, beyond > 0)
    draws = fresh.piece(slice(None))
    assert_allclose(draws.var(axis=0), variance, rtol=0.03)
    assert_allclose(np.corrcoef(draws.T), shape / np.sqrt(np.outer(np.diag(shape), np.diag(shape))), atol=0.02)
