"""The first four cumulants of many rows' predictors, at a small part of the cost of their marginals."""

import numpy as np

from posterity_engine.compiled.arrays import Floats, Matrix, MatrixIn, Singles
from posterity_engine.compiled.kernel import kernel, summing
from posterity_engine.families.ordinal import cutpoint_offsets
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.posterior.latent import project
from posterity_engine.posterior.posterior import ApproximatePosterior, Posterior, SampledPosterior
from posterity_engine.posterior.predictor import Predictor
from posterity_engine.posterior.response_scale import moments_at
from posterity_engine.posterior.sample import pieces_of, predictors

_FEW_DRAWS = 16
_CACHED_DRAWS, _CACHED_ROWS = 512, 64


class Outline:
    """Only the mean and the variance given the fit are exact; the rest serves to tell shapes apart."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, posterior = predictor, predictor.posterior
        if isinstance(posterior, SampledPosterior):
            self._leanings = _leanings(
                posterior, posterior.latent, np.full(len(posterior.latent), 1 / len(posterior.latent))
            )
            self.points = 1  # that a row holds numbers for
            self._mean = posterior.latent.mean(axis=0)[None]
            self._sds = posterior.latent.std(axis=0) + 1e-150
            # Single precision halves the memory that each row reads, and is ample once all is standardised.
            self._scores = np.ascontiguousarray(((posterior.latent - self._mean) / self._sds).T, np.float32)
        else:
            assert isinstance(posterior, ApproximatePosterior)
            self._leanings = _leanings(posterior, posterior.latent.mean, posterior.latent.weight)
            self.points = len(posterior.parameters) // 4 + 1
            heaviest = int(posterior.latent.weight.argmax())
            self._plain, self._central = (
                posterior.latent.without_skew_rows(),
                posterior.latent.at(slice(heaviest, heaviest + 1)),
            )

    def of(self, piece: slice) -> Floats:
        """The mean, variance, skewness and excess kurtosis; the mean and sd of `drawn` and `averaged`; leanings."""
        posterior = self._predictor.posterior
        if isinstance(posterior, SampledPosterior):
            combinations, *variances = self._predictor.parts(
                piece, slice(0, None, len(posterior.latent) // _FEW_DRAWS + 1)
            )
            mean, second, third, fourth = self._from_draws(posterior, piece, *combinations)
            weight = None
        else:
            combinations, *variances = self._predictor.parts(piece)
            mean, second, third, fourth = self._from_points(*combinations)
            weight = self._plain.weight
        added = []
        for each in variances:
            total = np.sum(each, axis=0) if each else 0 * mean[None]
            added += [centre := np.average(total, 0, weight if each else None)]
            added += [np.sqrt(np.average(np.square(total - centre), 0, weight if each else None))]
        design, effects, _, _ = combinations
        second, leanings = second + 1e-150, predictors(self._leanings, design, effects, 0 * mean, effects.value[None])
        return np.array([mean, second, third / second**1.5, fourth / np.square(second) - 3, *added, *leanings])

    def _from_points(self, design: Floats, effects: EffectRows, offset: Floats, values: Floats | None) -> list[Floats]:
        weight, means, sd, skew = project(self._plain, design, effects, offset, values).marginals
        away, variance = means - (mean := weight @ means), np.square(sd)
        if self._central.third.size:
            skew = project(self._central, design, effects, offset).marginals.skew
        square = np.square(away)
        third = weight @ (away * (square + 3 * variance) + skew * sd * variance)
        return [
            mean,
            weight @ (square + variance),
            third,
            weight @ (square * (square + 6 * variance) + 3 * np.square(variance)),
        ]

    def _from_draws(
        self,
        posterior: SampledPosterior,
        piece: slice,
        design: Floats,
        effects: EffectRows,
        offset: Floats,
        values: Floats | None,
    ) -> list[Floats]:
        if values is None:
            [mean] = predictors(self._mean, design, effects, offset, effects.value[None])
            design, value = (
                design * self._sds[: len(design), None],
                effects.value * self._sds[len(design) + effects.place],
            )
            size = np.abs(design).sum(axis=0) + np.abs(value).sum(axis=0) + 1e-75
            powers = _powers(self._scores, design / size, effects._replace(value=value / size))
            return [mean, *(powers * np.cumprod([np.square(size), size, size], axis=0))]
        found, rows = [], np.arange(piece.start, piece.start + len(offset))
        for part in pieces_of(len(rows), len(posterior.latent)):  # the loadings differ from draw to draw
            draws = posterior.marginals(*self._predictor.parts(rows[part]).combinations).draws
            square = np.square(away := draws - (mean := draws.mean(axis=0)))
            found.append([mean, *(each.mean(axis=0) for each in (square, square * away, square * square))])
        return list(np.concatenate(found, axis=1))


def _leanings(posterior: Posterior, latent: Floats, weight: Floats) -> Floats:
    """The latent vector's covariance with whatever else moves a fitted value: the family's parameters, in some."""
    if posterior.family.is_ordinal:
        moves = cutpoint_offsets(posterior.parameters.T)
    elif posterior.family.is_exponential(posterior.link):
        moves = np.log(
            moments_at(posterior.likelihood, posterior.parameters, np.zeros((len(weight), 1)))[0].T.clip(1e-300, 1e300)
        )
    else:
        moves = np.zeros((0, len(weight)))
    moves = moves[np.ptp(moves, axis=1) > 0]
    return (moves - (moves @ weight)[:, None]) * weight @ latent


@summing
def _add_powers(values: np.ndarray, out: Floats, row: int) -> None:
    second = third = fourth = np.float32(0.0)
    for k in range(len(values)):
        square = values[k] * values[k]
        second, third, fourth = second + square, third + square * values[k], fourth + square * square
    out[0, row], out[1, row], out[2, row] = out[0, row] + second, out[1, row] + third, out[2, row] + fourth


@summing
def _add_multiple(factor: np.float32, source: np.ndarray, target: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] += factor * source[k]


@summing
def _add_block(
    away: np.ndarray,
    design: Floats,
    effects: EffectRows,
    start: int,
    stop: int,
    first: int,
    eta: np.ndarray,
    out: Floats,
) -> None:
    for i in range(start, stop):
        eta[:] = 0.0
        for j in range(len(design)):
            _add_multiple(np.float32(design[j, i]), away[j, first:], eta)
        for slot in range(len(effects.place)):
            _add_multiple(np.float32(effects.value[slot, i]), away[len(design) + effects.place[slot, i], first:], eta)
        _add_powers(eta, out, i)


@kernel
def _powers(away: Singles, design: MatrixIn, effects: EffectRows) -> Matrix:
    """The means of the second to fourth powers of each row's combination of `away`, which is (x and u, draws)."""
    count, draws = design.shape[1], away.shape[1]
    out, room = np.zeros((3, count)), np.empty(_CACHED_DRAWS, np.float32)
    for start in range(0, count, _CACHED_ROWS):
        for first in range(0, draws, _CACHED_DRAWS):
            _add_block(
                away,
                design,
                effects,
                start,
                min(start + _CACHED_ROWS, count),
                first,
                room[: min(_CACHED_DRAWS, draws - first)],
                out,
            )
    return out / draws
