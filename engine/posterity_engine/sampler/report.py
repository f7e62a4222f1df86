"""What a run says of itself: its diagnostics, and warnings that a user can act on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from posterity_engine.errors import Notice, quoted
from posterity_engine.sampler import chain
from posterity_engine.sampler.diagnostics import Convergence, energy_fraction
from posterity_engine.sampler.nuts import DEEPEST
from posterity_engine.sampler.run import LARGEST_RHAT, Run
from posterity_engine.sampler.settings import Settings
from posterity_engine.sampler.tuning import jump_rates

_LEAST_ESS = 400  # below it, R-hat and ESS are themselves unreliable


def describe_run(run: Run, names: list[str], settings: Settings) -> dict[str, Any]:
    tally, plan, (chains, draws, _) = run.tally, run.plan, run.traces.shape
    transitions, (joint, outer) = tally[chain.TRANSITIONS] or math.nan, jump_rates(tally)
    has_energy = plan.nuts == 1 and draws > 2
    return {
        "converged": not any(run_warnings(run, names, settings)),
        "sampler": "nuts" if plan.nuts == 1 else "independence" if plan.nuts else "collapsed",
        "chains": chains,
        "warmup": run.warmup,
        "draws": draws,
        "thin": plan.thin,
        "max_rhat": float(run.convergence[:, 0].max()),
        "min_ess_bulk": float(run.convergence[:, 1].min()),
        "min_ess_tail": float(run.convergence[:, 2].min()),
        "parameters": {
            name: dict(zip(Convergence._fields, own, strict=True))
            for name, own in zip(names, run.convergence.tolist(), strict=True)
        },
        "divergences": int(tally[chain.DIVERGENCES]),
        "retries": run.retries,
        "step_size": math.exp(run.log_step) if plan.nuts else None,
        "nuts_acceptance": float(tally[chain.ACCEPTANCE] / transitions),
        "tree_depth": {
            "mean": float(tally[chain.DEPTH] / transitions),
            "limit": DEEPEST,
            "at_limit": int(tally[chain.AT_DEEPEST]),
        },
        "e_bfmi": energy_fraction(run.traces[..., chain.ENERGY]).tolist() if has_energy else None,
        "jump_acceptance": joint if plan.joint_jump and plan.nuts < 1 else outer if plan.outer_jump else None,
    }


def run_warnings(run: Run, names: list[str], settings: Settings) -> Iterator[Notice]:
    rhat, ess = run.convergence[:, 0], run.convergence[:, 1:].min(axis=1)
    needed, troubles = _LEAST_ESS if settings.draws else settings.wanted_ess, []
    if np.isnan(rhat).any():
        troubles.append("the draws are too few to check")
    if rhat.max() > LARGEST_RHAT:
        name = quoted(names[rhat.argmax()])
        troubles.append(f"the chains disagree on {name} (R-hat {rhat.max():.3f}, above {LARGEST_RHAT})")
    if ess.min() < needed:
        troubles.append(f"{quoted(names[ess.argmin()])} has {ess.min():.0f} effective draws of the {needed} needed")
    if troubles:
        advice = (
            "Raise `mcmc.draws` and `mcmc.warmup`, or leave both out and it samples for as long as it needs."
            if settings.draws
            else "Sampling stopped at its limit. State more informative priors, centre the variable of any random "
            "slope, or simplify the model; `mcmc.thin` lets it run longer."
        )
        detail = f"Do not rely on these numbers: sampling has not converged, as {' and '.join(troubles)}. {advice}"
        yield Notice(code="not_converged", detail=detail)
    if run.is_divergent:
        detail = (
            f"{run.tally[chain.DIVERGENCES]:.0f} trajectories diverged, so part of the posterior may have been missed. "
            "More informative priors usually mend it; so may more `mcmc.warmup`, if you have set it."
        )
        yield Notice(code="divergences", detail=detail)
