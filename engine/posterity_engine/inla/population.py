"""Population Monte Carlo (Cappé and others 2004), for hyperparameters on a bent ridge or in a funnel.

Each round draws from normal kernels around the last round's weighted points, so the population can creep along a ridge
that no profile followed. It takes thousands of evaluations, and runs only where the copula has failed.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.errors import FitError
from posterity_engine.inla.conditional import Conditional
from posterity_engine.inla.summit import Summit

_CENTRES, _ROUNDS = 192, 8
# Kernels' widths as shares of the population's own: most are narrow, and some wide enough to find new ground.
_WIDTHS = np.array([0.35, 0.35, 0.6, 1.2])
_SETTLED_SDS = 0.08


@dataclass(frozen=True)
class Population:
    ts: Floats
    weight: Floats
    log_evidence: float

    @property
    def effective_size(self) -> float:
        return 1 / float(self.weight @ self.weight)

    def moments(self) -> tuple[Floats, Floats]:
        mean = self.weight @ self.ts
        return mean, (self.ts - mean).T * self.weight @ (self.ts - mean)

    def resample(self, count: int) -> Indices:
        """Systematically, along the longest axis."""
        order = np.argsort(self.ts @ np.linalg.eigh(self.moments()[1])[1][:, -1])
        return order[np.searchsorted(np.cumsum(self.weight[order]), (np.arange(count) + 0.5) / count)]

    def thinned(self, count: int, sizes: Floats) -> tuple[Floats, Floats]:
        """A few points, more of them where `sizes` is large, weighted to have the population's means and variances."""
        leaning = Population(self.ts, self.weight * sizes / (self.weight @ sizes), self.log_evidence)
        chosen, copies = np.unique(leaning.resample(count), return_counts=True)
        weight = copies / sizes[chosen] / (copies @ (1 / sizes[chosen]))
        mean, covariance = self.moments()
        standard = (self.ts[chosen] - mean) / np.sqrt(np.diag(covariance))
        features = np.hstack([standard, np.square(standard) - 1])
        pull = np.linalg.lstsq(features.T * weight @ features, weight @ features)[0]
        weight = weight * np.clip(1 - features @ pull, 0.3, 3)
        return self.ts[chosen], weight / weight.sum()


def evolve(conditional: Conditional, summit: Summit, population: Population, count: int) -> Population:
    """Until a round leaves the means and sds where they were; that round and the one before are pooled."""
    generator, most = np.random.default_rng(0), conditional.spent + _ROUNDS * count * conditional.usual_work
    for attempt in range(_ROUNDS):
        previous, population = population, _round(conditional, summit, population, count, generator)
        (mean, covariance), (old_mean, old_covariance) = population.moments(), previous.moments()
        sd, old_sd = np.sqrt(np.diag(covariance)), np.sqrt(np.diag(old_covariance))
        is_settled = (np.maximum(abs(mean - old_mean), abs(sd - old_sd)) < _SETTLED_SDS * sd).all()
        if (attempt and is_settled) or conditional.spent > most:
            break
    share = population.effective_size / (population.effective_size + previous.effective_size)
    return Population(
        np.vstack([population.ts, previous.ts]),
        np.append(share * population.weight, (1 - share) * previous.weight),
        share * population.log_evidence + (1 - share) * previous.log_evidence,
    )


def _round(
    conditional: Conditional, summit: Summit, last: Population, count: int, generator: np.random.Generator
) -> Population:
    # Truncating the weights keeps one lucky point from becoming every centre.
    tamed = np.minimum(last.weight, 0.25 / np.sqrt(len(last.weight)))
    last = Population(last.ts, tamed / tamed.sum(), last.log_evidence)
    (mean, covariance), dimension = last.moments(), last.ts.shape[1]
    root = np.linalg.cholesky(covariance + 1e-4 * np.diag(np.diag(covariance) + 0.01 * np.square(summit.sd)))
    # In more dimensions narrow kernels leave gaps, so they widen, and their centres shrink to make up for it.
    widths = np.resize(np.minimum(_WIDTHS * max(dimension / 3, 1) ** 0.6, np.maximum(_WIDTHS, 0.85)), _CENTRES)
    centres = np.linalg.solve(root, (last.ts[last.resample(_CENTRES)] - mean).T).T
    centres *= np.sqrt(np.maximum(1.12 - np.square(widths), 0.4))[:, None]
    count = count // _CENTRES * _CENTRES
    standard = np.resize(centres, (count, dimension)) + np.resize(widths, count)[:, None] * generator.standard_normal(
        (count, dimension)
    )
    squares = np.square(standard).sum(axis=1)[:, None] - 2 * standard @ centres.T + np.square(centres).sum(axis=1)
    kernels = np.exp(-0.5 * squares / np.square(widths)) @ widths**-dimension / _CENTRES
    log_density = np.log(kernels) - np.log(np.diag(root)).sum() - 0.5 * dimension * np.log(2 * np.pi)
    ts = mean + standard @ root.T
    log_weight = conditional.log_posterior(ts, summit.start, refine=True) - log_density
    log_weight[((ts < summit.lower) | (ts > summit.upper)).any(axis=1)] = -np.inf
    if log_weight.max() == -np.inf:
        raise FitError("no_convergence", "No mode was found for the effects. State more informative priors.")
    return Population(ts, special.softmax(log_weight), float(special.logsumexp(log_weight) - np.log(count)))
