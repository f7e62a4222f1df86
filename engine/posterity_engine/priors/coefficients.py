"""The joint normal prior of the coefficients, from stated priors and a default set."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posterity_engine.compiled.arrays import Floats, Mask
from posterity_engine.formula.design import INTERCEPT
from posterity_engine.formula.hierarchy import Monomial
from posterity_engine.priors.prior import Prior, read_prior, refuse_prior

# The sd of a weak prior, in units of the predictor per sd of the covariate.
_WEAK_SLOPE, WEAK_INTERCEPT = 2.5, 5.0
LATENT_GAUSSIAN = ("normal", "flat", "fixed")
_FLAT = {"dist": "flat"}
_INLA_SLOPE = {"dist": "normal", "mean": 0.0, "precision": 0.001}


def choose_priors(names: list[str], stated: dict[str, Prior], default_set: str, may_sample: bool) -> list[Prior | None]:
    """None stands for the weak default, which needs the design's geometry."""
    priors = []
    for name in names:
        prior = stated.get(name) or (None if name == INTERCEPT else stated.get("*"))
        if prior is None and default_set != "weak":
            prior = read_prior(name, _INLA_SLOPE if default_set == "inla" and name != INTERCEPT else _FLAT, default_set)
        if prior and prior.on:
            refuse_prior(prior.key, "has `on`, which is only for hyperparameters.")
        if prior and prior.dist == "pc":
            refuse_prior(prior.key, "is 'pc', which applies only to a standard deviation.")
        if prior:
            check_method(prior, may_sample)
        priors.append(prior)
    return priors


def check_method(prior: Prior, may_sample: bool) -> None:
    if prior.dist not in LATENT_GAUSSIAN and not may_sample:
        reason = (
            f"is '{prior.dist}', which needs MCMC: set `method` to 'auto' or 'mcmc'. The approximation takes "
            "normal, flat and fixed coefficients."
        )
        refuse_prior(prior.key, reason, "needs_mcmc")


def has_dist(priors: list[Prior | None], dist: str) -> Mask:
    return np.array([prior is not None and prior.dist == dist for prior in priors])


@dataclass(frozen=True)
class Geometry:
    """Second moments of the design over the fitted rows: `gram` is about `centre`, which is 0 with no intercept."""

    centre: Floats
    gram: Floats


@dataclass(frozen=True)
class PredictorScale:
    """Where the predictor lies, less its offset, and how far a large effect moves it."""

    centre: float
    unit: float


@dataclass(frozen=True)
class JointPrior:
    """`root` β - `target` is standard normal. It has a row for each coefficient that is neither flat nor fixed."""

    root: Floats
    target: Floats
    is_normal: Mask
    echoes: list[dict[str, Any]]


def joint_prior(
    priors: list[Prior | None],
    stand_ins: dict[int, tuple[float, float]],
    monomials: list[Monomial] | None,
    geometry: Geometry,
    scale: PredictorScale,
    inflation: float,
) -> JointPrior:
    """A stand-in is the mean and sd of a normal to use for another prior. Only a weak default needs `monomials`."""
    root, target, echoes = np.eye(len(priors)), np.zeros(len(priors)), []
    weak = _WeakDefaults(monomials, geometry, scale) if monomials else None
    for j, prior in enumerate(priors):
        if prior is None:
            assert weak is not None
            root[j], prior = weak.centred[j], weak.prior(j).inflated(inflation)
            echoes.append({**prior.as_json(), "centred": True})
        else:
            echoes.append(prior.as_json())
        if prior.dist == "normal" or j in stand_ins:
            mean, sd = stand_ins.get(j, prior.arguments)
            root[j] /= sd
            target[j] = mean / sd
    is_normal = ~has_dist(priors, "flat") & ~has_dist(priors, "fixed")
    return JointPrior(root[is_normal], target[is_normal], is_normal, echoes)


def correlated(prior: JointPrior, places: list[int], correlation: Floats) -> JointPrior:
    """With this correlation among these coefficients, whose priors are normal and stated."""
    rows, root, target = np.cumsum(prior.is_normal)[places] - 1, prior.root.copy(), prior.target.copy()
    # The symmetric root keeps each row nearest to its own coefficient.
    spread, axes = np.linalg.eigh(correlation)
    whitening = axes / np.sqrt(spread) @ axes.T
    root[rows], target[rows] = whitening @ root[rows], whitening @ target[rows]
    return replace(prior, root=root, target=target)


class _WeakDefaults:
    """Independent priors on the coefficients of the design with each column cleared of its lower-order columns.

    Shifting a covariate adds lower-order columns to a column, so the cleared columns, and these priors, do not change.
    `centred` β gives those coefficients.
    """

    def __init__(self, monomials: list[Monomial], geometry: Geometry, scale: PredictorScale) -> None:
        self._monomials, self._scale = monomials, scale
        self.centred = np.eye(len(monomials))
        self._spread = np.sqrt(np.diag(geometry.gram))
        by_order: dict[frozenset[tuple[str, int]], list[int]] = defaultdict(list)
        for j, monomial in enumerate(monomials):
            by_order[monomial.powers].append(j)
        self._has_level = frozenset() in by_order
        for powers in sorted(by_order, key=len):
            candidates = by_order if len(powers) > 1 else by_order.keys() & {frozenset()}
            lower = [j for other in candidates if other < powers for j in by_order[other] if geometry.gram[j, j] > 0]
            if lower:
                self._clear(by_order[powers], lower, geometry.gram)
        self.centred[0] += geometry.centre

    def _clear(self, columns: list[int], lower: list[int], gram: Floats) -> None:
        size = np.sqrt(np.diag(gram)[lower])[:, None]
        across = gram[np.ix_(lower, columns)]
        slopes = np.linalg.lstsq(gram[np.ix_(lower, lower)] / size / size.T, across / size, rcond=1e-12)[0] / size
        self.centred[:, columns] += self.centred[:, lower] @ slopes
        self._spread[columns] = np.sqrt(np.maximum(np.diag(gram)[columns] - (across * slopes).sum(axis=0), 0))

    def prior(self, j: int) -> Prior:
        monomial, scale = self._monomials[j], self._scale
        if not monomial.powers:
            return Prior("", "normal", (scale.centre, WEAK_INTERCEPT * scale.unit), None, "weak")
        # With nothing like an intercept, the slopes must carry the predictor to its centre as well.
        reach = scale.unit if self._has_level else math.hypot(scale.unit, scale.centre)
        return Prior("", "normal", (0.0, _WEAK_SLOPE * reach / max(monomial.size, self._spread[j])), None, "weak")
