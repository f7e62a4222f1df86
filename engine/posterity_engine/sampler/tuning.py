"""Warm-up: it fits the metrics and the step size, and chooses the moves from how often jumps are accepted."""

import numpy as np

from posterity_engine.compiled.arrays import Floats
from posterity_engine.sampler import chain
from posterity_engine.sampler.chain import Plan, Record
from posterity_engine.sampler.ensemble import Ensemble
from posterity_engine.sampler.metric import estimate

# The shares of warm-up. The metrics are fitted after each window but the first and the last.
_WINDOWS = (0.1, 0.15, 0.2, 0.35, 0.2)
_FEWEST, _MOST, _CHEAP_WORK = 150, 400, 1e9
_MOST_RECORDED = 2**23  # numbers
_FEWEST_TO_FIT, _LONGER = 20, 5
# Where jumps are accepted this often, the reference is nearly the posterior, and local moves only guard its tails.
_CLOSE, _USEFUL, _WORTH_TRYING = 0.82, 0.62, 0.1


def warm_up(ensemble: Ensemble, iterations: int | None, acceptance: float, care: int, until: float) -> tuple[Plan, int]:
    """Returns the plan and the iterations a chain. Left to choose them, it stops early if there is nothing to gain.

    With any `care` it takes no short cut on the strength of jumps, and with more it takes longer.
    """
    density, chains, begun = ensemble.density, len(ensemble.walkers), ensemble.control.fraction
    has_outer, has_inner = float(density.shape.outer > 0), float(not density.target.is_exact)
    affordable = int(np.clip(_CHEAP_WORK / (chains * ensemble.iteration_work), _FEWEST, _MOST))
    total, is_thorough = affordable * _LONGER ** max(care - 1, 0) if iterations is None else iterations, care > 0
    ends = np.round(np.cumsum(_WINDOWS) * total).astype(int).tolist()
    everything, tally = Plan(has_inner, has_outer, has_inner, has_outer, acceptance), chain.empty_tally()
    for window, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end == start:
            continue
        draws, tally = _explore(ensemble, everything, end - start, begun + (until - begun) * end / total)
        if has_inner:
            ensemble.log_step = tally[chain.LOG_STEPS] / tally[chain.TRANSITIONS]
        joint, outer = jump_rates(tally)
        is_close = (joint if has_inner else outer if has_outer else 1.0) > _CLOSE
        if is_close and iterations is None and not is_thorough:
            total = end
            break
        if 0 < window < len(ends) - 1 and draws.shape[1] > 2 and chains * draws.shape[1] >= _FEWEST_TO_FIT:
            size, dense = density.shape.outer, density.shape.dense
            ensemble.remap(estimate(draws[..., :size], size), estimate(draws[..., size:], dense) if has_inner else None)
    return _choose(*jump_rates(tally), has_outer, has_inner, is_thorough), total


def jump_rates(tally: Floats) -> tuple[float, float]:
    """How often joint jumps were accepted, and outer ones."""
    joint, outer = tally[[chain.JOINT_ACCEPTED, chain.OUTER_ACCEPTED]] / np.maximum(
        tally[[chain.JOINT_JUMPS, chain.OUTER_JUMPS]], 1
    )
    return float(joint), float(outer)


def _explore(ensemble: Ensemble, plan: Plan, count: int, until: float) -> tuple[Floats, Floats]:
    """Whitened draws as (chains, draws, size), and the tally."""
    walker, chains = ensemble.walkers[0], len(ensemble.walkers)
    size = walker.outer.shape[1] + walker.inner.shape[1]
    stride = min(-(-chains * count * max(size, 1) // _MOST_RECORDED), max(count // 8, 1))
    draws = np.zeros((chains, -(-count // stride), size))
    records = [Record(np.zeros((count, 0)), np.zeros((count, 2)), own, 0, stride, True) for own in draws]
    return draws, ensemble.run(plan, records, "warming up", until)


def _choose(joint: float, outer: float, has_outer: float, has_inner: float, is_thorough: bool) -> Plan:
    def local_share(rate: float) -> float:
        return 1.0 if is_thorough or rate < _USEFUL else 0.3 if rate < _CLOSE else 0.06

    if (share := local_share(joint)) < 1:
        return Plan(1.0, 0.0, share, has_outer * share, efficiency=joint**3)
    # A jump is the only way between separated modes, so some are always tried.
    outer_jump = has_outer * (1.0 if outer > _WORTH_TRYING else 0.2)
    efficiency = 0.7 if has_inner else max(outer**3, 0.5) if has_outer else 1.0
    return Plan(
        float(joint > _WORTH_TRYING), outer_jump, has_inner, has_outer * local_share(outer), efficiency=efficiency
    )


def leans_on_jumps(plan: Plan) -> bool:
    return 0 < plan.nuts < 1 or 0 < plan.slides < 1
