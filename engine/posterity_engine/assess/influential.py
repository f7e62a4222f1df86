"""Improves the CPO and PIT of influential rows by what their true cavities change at one central point."""

import numpy as np

from posterity_engine.assess import true_cavities as cavities
from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.inla.approximate import Approximation
from posterity_engine.linalg.components import component_roots
from posterity_engine.linalg.normal import SparseNormal
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns

# A row is looked at if its estimated error passes the first. That estimate misses what passes through several effects
# at once, so a row with several is also looked at if the variance of its log likelihood passes the second.
_DOUBTED_ERROR, _INFLUENTIAL_VARIANCE = 0.03, 0.06
_ROUGHEST = 1.1  # in sds of the cavity
_ALWAYS_ALL_ROWS, _SHARE_FROM_X = 600, 0.2
_LEAST_BUDGET, _BUDGET_SHARE = 2e8, 0.25
_ROW_WORK, _CAVITY_WORK, _ROUND_CELLS, _PIECE = 8, 6000, 2**22, 2048


def reshape_cavities(model: Model, fit: Approximation, rows: Columns) -> None:
    """Writes to `rows`."""
    problem, error = fit.problem, rows["cavity_error"]
    is_hidden = (len(problem.effects.place) > 1) & (rows["variance_log"] > _INFLUENTIAL_VARIANCE)
    wanted = np.flatnonzero(((error > _DOUBTED_ERROR) | is_hidden) & (error < 1e3))
    if problem.likelihood.is_normal or not len(wanted):
        return
    wanted = wanted[np.argsort(-rows["variance_log"][wanted] - 5 * error[wanted], kind="stable")]
    sites = _sites(fit, rows["central_mean"], rows["central_variance"])
    count, component = len(sites.y), sites.component[wanted]
    ends = np.cumsum(np.bincount(sites.component))
    ranges = np.column_stack([np.append(0, ends[:-1])[component], ends[component]])
    from_x = np.square(sites.on_x[wanted]).sum(axis=1) / sites.variance[wanted]
    ranges[(count <= _ALWAYS_ALL_ROWS) | (from_x > _SHARE_FROM_X)] = 0, count
    # One solve serves a row from each component.
    turn, order = np.empty_like(component), np.argsort(component, kind="stable")
    turn[order] = np.arange(len(order)) - np.searchsorted(component[order], component[order])
    solving = np.maximum.accumulate(turn) * (4.0 * problem.field.structure.panel[-1] + 10 * model.layout.size)
    work = solving + np.cumsum(_CAVITY_WORK + (_ROW_WORK + len(problem.design)) * np.diff(ranges)[:, 0])
    done = int(np.searchsorted(work, max(_LEAST_BUDGET, _BUDGET_SHARE * fit.work))) or 1
    found = _true_cavities(model, fit, sites, np.column_stack([wanted, turn, ranges])[:done], work[done - 1])

    seen, unseen = wanted[:done], wanted[done:]
    change, pit_change = found[cavities.CORRECTION] - rows["central_correction"][seen], found[cavities.PIT]
    pit_change = pit_change - rows["central_pit"][seen]
    size = np.maximum(np.abs(change), 5 * np.abs(pit_change))
    is_sound = (found[cavities.ROUGHNESS] < _ROUGHEST) & (size < 1)
    rows["log_cpo"][seen] += np.where(is_sound, change, 0)
    rows["pit"][seen] = np.clip(rows["pit"][seen] + np.where(is_sound, pit_change, 0), 0, 1)
    left = (0.2 if model.family.is_log_concave(model.link) else 0.6) * size
    # Neighbours that share one effect and nothing else are independent given the row, as the method takes them to be.
    # With several effects, one point says little of the others, and the first estimate was itself too low.
    tangled = 2.2 if len(problem.effects.place) > 1 else np.minimum(0.15 + 20 * from_x[:done], 1)
    left += 0.5 * (1 + found[cavities.ROUGHNESS]) * tangled * error[seen]
    error[seen] = np.where(is_sound, left, np.maximum(error[seen], 0.5))
    # Rows beyond the budget are taken to be off by as much, for their influence, as the last that were seen.
    last = slice(done // 2, done)
    rate = np.quantile(np.nan_to_num(size[last], nan=1.0) / rows["variance_log"][seen[last]], 0.9)
    error[unseen] = np.maximum(error[unseen], rate * rows["variance_log"][unseen])


def _sites(fit: Approximation, mean: Floats, variance: Floats) -> cavities.Sites:
    problem, q = fit.problem, fit.points[fit.central].q
    effects, loadings = problem.effects, problem.design.T.copy()
    for place, value in zip(effects.place, effects.value, strict=True):
        loadings -= q.coupling[place] * value[:, None]
    component = np.zeros(len(mean), np.int64)
    if len(effects.place):
        roots = component_roots(len(q.coupling), problem.field.row, problem.field.column)
        component = roots[effects.place[(effects.value != 0).argmax(axis=0), np.arange(len(mean))]]
    site = q.shift - q.precision * mean, q.precision, q.third
    by_row = problem.y, problem.extra, problem.weight, mean, variance, *site, loadings @ q.root.T
    return cavities.Sites(*by_row, effects, component, np.argsort(component, kind="stable"))


def _true_cavities(model: Model, fit: Approximation, sites: cavities.Sites, chosen: Indices, work: float) -> Floats:
    problem, point, size = fit.problem, fit.points[fit.central], model.layout.size
    normal = SparseNormal(problem.field.structure, point.q.entries) if size else None
    found, stride = np.empty((3, len(chosen))), max(_ROUND_CELLS // max(size, 1), 1)
    for first in range(0, chosen[:, 1].max() + 1, stride):
        places = np.flatnonzero((first <= chosen[:, 1]) & (chosen[:, 1] < first + stride))
        own: Indices = chosen[places] - np.array([0, first, 0, 0])
        pulls = np.zeros((size, own[:, 1].max() + 1))
        np.add.at(pulls, (problem.effects.place[:, own[:, 0]], own[:, 1]), problem.effects.value[:, own[:, 0]])
        pulls = np.ascontiguousarray((normal.solve(pulls) if normal else pulls).T)

        def of_piece(piece: Indices, pulls: Floats = pulls) -> Floats:
            return cavities.true_cavities(problem.likelihood, point.values, sites, pulls, piece)

        pieces = np.array_split(own, min(len(own), len(own) // _PIECE + 2))
        found[:, places] = np.hstack(list(model.control.map(of_piece, pieces, 2 * work)))
    return found
