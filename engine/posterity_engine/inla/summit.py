"""The modes of several hyperparameters, and the posterior's profile along each of them."""

import contextlib
import itertools
import math
from dataclasses import dataclass

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import FitError, listed, quoted
from posterity_engine.inla.conditional import Conditional
from posterity_engine.inla.peaks import NEGLIGIBLE
from posterity_engine.inla.points import Start

_WIDEST_SD, _LONGEST_STEP, _LONGEST_STRIDE = 1.5, 1.5, 0.6
_MOST_STRIDES, _SUBDIVISIONS = 200, 24
_CHEAP = 400_000  # points of less work than this are evaluated several strides ahead
_COSTLY = 2e7
_APART = 2.0
# A profile follows the other coordinates' regression on its own only this many sds out: a plateau lies straight on.
_FOLLOWED_SDS = 2.5


@dataclass(frozen=True)
class Summit:
    t: Floats
    covariance: Floats
    start: Start  # the refined state there
    log_posterior: float
    lower: Floats  # the box that is this mode's to integrate
    upper: Floats

    @property
    def log_mass(self) -> float:
        return self.log_posterior + 0.5 * float(np.linalg.slogdet(self.covariance)[1])

    @property
    def sd(self) -> Floats:
        return np.sqrt(np.diag(self.covariance))


def find_summits(conditional: Conditional, t: Floats, start: Start) -> list[Summit]:
    """A prior that peaks far below an sd's likely size, as R-INLA's does, can make a mode with that effect gone."""
    summits, places = [_climb(conditional, t, start)], {}
    is_saturated = sum(conditional.problem.sizes()[:2]) >= len(conditional.problem.y)  # the noise can then go too
    for j, each in enumerate(conditional.free):
        below = t[j] - 0.5 * np.arange(60)
        log_prior = np.nan_to_num(each.log_prior(below), nan=-np.inf)
        # Many groups, which make the sd narrow, cost more to remove than any prior can give.
        if (
            each.is_sd
            and (is_saturated or not each.noise_power)
            and log_prior.max() - log_prior[0] > max(3, 0.1 / summits[0].sd[j] ** 2)
        ):
            places[j] = below[log_prior.argmax()], max(summits[0].t[j], t[j] + 1)
    starts = itertools.product(*places.values()) if len(places) <= 4 else _one_changed(list(places.values()))
    for choice in starts if places else ():
        trial = summits[0].t.copy()
        trial[list(places)] = choice
        if all(np.abs(trial - summit.t).max() > _APART for summit in summits):
            with contextlib.suppress(FitError):
                found = _climb(conditional, trial, start)
                summits += [found] * all(np.abs(found.t - summit.t).max() > _APART for summit in summits)
            conditional.control.check()
    # A light mode far from the rest can still hold much of a variance.
    summits = [each for each in summits if each.log_mass > max(s.log_mass for s in summits) - 2 * NEGLIGIBLE]
    for a, b in itertools.permutations(summits, 2):
        j = int(np.abs(a.t - b.t).argmax())
        if a.t[j] < b.t[j]:
            middle = (a.t[j] + b.t[j]) / 2
            a.upper[j], b.lower[j] = min(a.upper[j], middle), max(b.lower[j], middle)
    return summits


def _one_changed(pairs: list[tuple[float, float]]) -> list[tuple[float, ...]]:
    return [tuple(pair[j != k] for j, pair in enumerate(pairs)) for k in range(-1, len(pairs))]


def _climb(conditional: Conditional, t: Floats, start: Start) -> Summit:
    """Quasi-Newton on central differences of Laplace's approximation, which also give the Hessian's diagonal."""
    count, is_sd = len(t), np.array([each.is_sd for each in conditional.free])
    [here] = conditional.evaluate(t[None], start, refine=False)
    gap, shape, last = np.full(count, 0.1), np.eye(count), None
    for _ in range(80):
        start = Start.at(here.q.mean)
        sides = conditional.log_posterior(here.t + np.vstack([np.diag(gap), -np.diag(gap)]), start, refine=False)
        if not np.isfinite(sides.sum() + here.log_posterior):
            gap /= 3
            continue
        rise = sides.reshape(2, count) - here.log_posterior
        slope, scale = (rise[0] - rise[1]) / (2 * gap), np.sqrt(np.maximum(-rise.sum(axis=0) / gap**2, _WIDEST_SD**-2))
        if last is not None:
            shape = _updated_shape(shape, (here.t - last[0]) * scale, (last[1] - slope) / scale)
        step = np.linalg.solve(shape, slope / scale) / scale
        is_local = (gap * scale < 4).all()
        if is_local and step @ slope < 0.25:
            break
        # In the log of an sd the density is nearly -a t - b exp(-2t), for which this step is exact.
        step = np.where(is_sd, -0.5 * np.log(np.maximum(1 - 2 * step, 0.1)), step)
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
        trials = (conditional.evaluate((here.t + step / 3**k)[None], start, refine=False)[0] for k in range(4))
        better = next((trial for trial in trials if trial.log_posterior > here.log_posterior), None)
        if better is None and is_local and last is None:
            break  # no nearer than differences can tell
        shape, last = (shape, (here.t, slope)) if better else (np.eye(count), None)
        here, gap = better or here, np.minimum(1 / scale, 0.4)
    else:
        names = listed([each.name for each in conditional.free])
        raise FitError("no_convergence", f"No mode was found for {names}. State more informative priors.")
    covariance = np.linalg.inv(_full_shape(conditional, here.t, gap, rise, here.log_posterior, scale, start))
    [refined] = conditional.evaluate(here.t[None], start, refine=True)
    covariance, far = covariance / np.outer(scale, scale), np.full(count, np.inf)
    return Summit(here.t, covariance, conditional.start_from(refined), refined.log_posterior, -far, far)


def _updated_shape(shape: Floats, moved: Floats, change: Floats) -> Floats:
    """BFGS, on the Hessian scaled to a unit diagonal."""
    if moved @ change <= 0.02 * moved @ moved:
        return shape
    pushed = shape @ moved
    return _unit_diagonal(
        shape + np.outer(change, change) / (moved @ change) - np.outer(pushed, pushed) / (moved @ pushed)
    )


def _unit_diagonal(matrix: Floats) -> Floats:
    """And safely positive definite."""
    values, axes = np.linalg.eigh(matrix)
    matrix = axes * np.maximum(values, 0.03) @ axes.T
    return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))


def _full_shape(
    conditional: Conditional, t: Floats, gap: Floats, rise: Floats, height: float, scale: Floats, start: Start
) -> Floats:
    a, b = np.array(list(itertools.combinations(range(len(t)), 2))).T
    moves = np.diag(gap)[a] + np.diag(gap)[b]
    corners = conditional.log_posterior(t + np.vstack([moves, -moves]), start, refine=False).reshape(2, -1) - height
    mixed = (rise[:, a] + rise[:, b] - corners).mean(axis=0) / (gap[a] * gap[b] * scale[a] * scale[b])
    shape = np.eye(len(t))
    shape[a, b] = shape[b, a] = np.clip(np.nan_to_num(mixed), -0.98, 0.98)
    return _unit_diagonal(shape)


def profiles(conditional: Conditional, summit: Summit) -> list[tuple[Floats, Floats]]:
    """For each hyperparameter, fine points t and the log posterior there, with the others at their likely values.

    Each side runs until the density is negligible, even weighted for its variance, and the prior has too little left
    to gain to raise it again.
    """
    sd, free = summit.sd, conditional.free
    found = [{0.0: summit.log_posterior} for _ in free]
    stride = np.minimum(np.where(sd < (0.05 if conditional.work < _COSTLY else 0.25), 2.5, 1.4) * sd, _LONGEST_STRIDE)
    sides = [(j, direction * stride[j]) for j in range(len(free)) for direction in (1, -1)]
    ahead = 4 if conditional.work < _CHEAP else 1
    for _ in range(_MOST_STRIDES // ahead):
        stops = [(j, offset + k * math.copysign(stride[j], offset)) for j, offset in sides for k in range(ahead)]
        ts = np.array([summit.t + summit.covariance[j] / sd[j] ** 2 * _followed(offset, sd[j]) for j, offset in stops])
        for row, (j, offset) in enumerate(stops):
            ts[row, j] = summit.t[j] + offset
        for (j, offset), density in zip(stops, conditional.log_posterior(ts, summit.start, True).tolist(), strict=True):
            found[j][offset] = density
        following = []
        for j, offset in stops[ahead - 1 :: ahead]:
            depth = max(found[j].values()) - NEGLIGIBLE - found[j][offset]
            if offset > 0 and free[j].is_sd and free[j].has_moment(2):
                depth -= 2 * math.log(free[j].value(summit.t[j] + offset) / free[j].value(summit.t[j]))
            if not summit.lower[j] < summit.t[j] + offset < summit.upper[j]:
                continue
            if depth < 0:
                following.append((j, offset + math.copysign(stride[j], offset)))
            elif depth < free[j].prior_gain(summit.t[j] + offset, offset):
                following.append((j, offset + math.copysign(_LONGEST_STRIDE, offset)))
        if not (sides := following):
            return [_interpolated(conditional, j, summit, found[j]) for j in range(len(free))]
    detail = f"The posterior of {quoted(free[sides[0][0]].name)} is improper, or too nearly so. State a tighter prior."
    raise FitError("improper_posterior", detail)


def _followed(offset: float, sd: float) -> float:
    """A narrow posterior is normal, and its regression holds all the way."""
    return offset if sd < 0.25 else max(-_FOLLOWED_SDS * sd, min(_FOLLOWED_SDS * sd, offset))


def _interpolated(conditional: Conditional, j: int, summit: Summit, found: dict[float, float]) -> tuple[Floats, Floats]:
    """Cubic Hermite pieces through the log likelihood, plus the exact prior."""
    # Strides taken ahead may have gone far over a cliff, where a cubic would swing.
    offsets, floor = sorted(found), max(found.values()) - 3 * NEGLIGIBLE
    above = [place for place, offset in enumerate(offsets) if found[offset] > floor]
    offsets = offsets[max(above[0] - 1, 0) : above[-1] + 2]
    t, log_prior = summit.t[j] + np.array(offsets), conditional.free[j].log_prior
    density = np.array([found[offset] for offset in offsets])
    likelihood = np.where(np.isfinite(density), density - log_prior(t), -np.inf)
    likelihood = np.maximum(likelihood, np.minimum(likelihood.max(), likelihood[density.argmax()]) - 1e4)
    slope, width = np.gradient(likelihood, t, edge_order=2), np.diff(t)[:, None]
    s = np.arange(_SUBDIVISIONS) / _SUBDIVISIONS
    left, right = likelihood[:-1, None], likelihood[1:, None]
    bend = (1 - s) * (slope[:-1, None] * width - (right - left)) - s * (slope[1:, None] * width - (right - left))
    fine = np.append(t[:-1, None] + width * s, t[-1])
    values = np.append(left + s * (right - left) + s * (1 - s) * bend, likelihood[-1]) + log_prior(fine)
    # Beside a cliff a cubic overshoots; no piece can rise far above both its ends.
    ceiling = np.append(np.repeat(np.maximum(density[:-1], density[1:]) + 1.0, _SUBDIVISIONS), density[-1])
    inside = (summit.lower[j] < fine) & (fine < summit.upper[j])
    return fine[inside], np.minimum(values, ceiling)[inside]
