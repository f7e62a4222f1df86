"""What each method has to say of a model, in one shape."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from posterity_engine.assess.drawn_repair import LARGEST_PARETO_K, repair_drawn
from posterity_engine.assess.drawn_rows import assess_drawn_rows
from posterity_engine.assess.flags import INTEGRATED, REFITTED, SAMPLED, UNRELIABLE, flag_unusual
from posterity_engine.assess.leave_one_out import repair
from posterity_engine.compiled.arrays import Indices
from posterity_engine.errors import Notice
from posterity_engine.inla.approximate import Approximation
from posterity_engine.mcmc.sample import Sampling, expected_work, model_density, sample_model
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns
from posterity_engine.posterior.draws import draws_table
from posterity_engine.posterior.parameters import Entries, describe_approximated, describe_drawn
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.sampler.report import describe_run, run_warnings
from posterity_engine.sampler.settings import Settings

_QUICK_WORK, _ROWS_SETTINGS = 5e9, Settings(min_ess=2000)
_LARGEST_EVIDENCE_ERROR = 0.3


@dataclass(frozen=True)
class Answer:
    method: str
    model: Model
    approximation: Approximation
    posterior: Posterior
    parameters: Entries  # the coefficients and the hyperparameters
    rows: Columns  # in the problem's order, as are the flags
    flags: np.ndarray
    log_marginal_likelihood: float | None
    diagnostics: dict[str, Any]
    warnings: list[Notice]
    draws: pa.Table | None = None


def approximated(model: Model, approximation: Approximation, rows: Columns, warnings: list[Notice]) -> Answer:
    model.control.report("refitting influential rows", 0.85)
    flags, refits = repair(model, approximation, rows)
    doubtful = np.flatnonzero(flags == UNRELIABLE)
    if len(doubtful) and model.request.method == "auto" and not warnings:
        _sample_rows(model, approximation, rows, flags, doubtful)
    diagnostics = {"refitted_rows": refits, "sampled_rows": int((flags == SAMPLED).sum())}
    flag_unusual(model, approximation.problem, rows, flags)
    evidence = approximation.log_marginal_likelihood() if model.has_proper_prior else None
    posterior, parameters = approximation.posterior, describe_approximated(model, approximation.posterior)
    return Answer("inla", model, approximation, posterior, parameters, rows, flags, evidence, diagnostics, warnings)


def _sample_rows(model: Model, fit: Approximation, rows: Columns, flags: np.ndarray, doubtful: Indices) -> None:
    """Takes these rows' CPO and PIT from a run of MCMC, if that is quick."""
    budget = min(_QUICK_WORK, model.control.budget)
    if _ROWS_SETTINGS.wanted_ess * fit.problem.design.size > budget:
        return
    model = replace(model, request=replace(model.request, mcmc=_ROWS_SETTINGS))
    if expected_work(density := model_density(model, fit), _ROWS_SETTINGS, len(doubtful)) > budget:
        return
    sampling = sample_model(model, fit, density, budget, until=0.0)
    if not any(run_warnings(sampling.run, density.reported.names, _ROWS_SETTINGS)):
        found = assess_drawn_rows(model, fit.problem.take(doubtful), sampling.posterior)
        is_mended = repair_drawn(sampling, found, doubtful) < UNRELIABLE
        for name in ("log_cpo", "pit"):
            rows[name][doubtful[is_mended]] = found[name][is_mended]
        flags[doubtful[is_mended]] = SAMPLED


def sampled(sampling: Sampling) -> Answer:
    model, run, posterior, fit = sampling.model, sampling.run, sampling.posterior, sampling.approximation
    names, settings = posterior.reported.names, model.request.mcmc
    evidence, error = sampling.log_evidence if model.has_proper_prior else (math.nan, math.nan)
    model.control.report("assessing rows", 0.75)
    rows = assess_drawn_rows(model, fit.problem, posterior)
    model.control.report("repairing influential rows", 0.85)
    flags = repair_drawn(sampling, rows, np.arange(len(fit.problem.y)))
    diagnostics = describe_run(run, names, settings) | {
        "summarised_draws": len(posterior.latent),
        "log_marginal_likelihood_mcse": error,
        "high_pareto_k_rows": int((rows["pareto_k"] > LARGEST_PARETO_K).sum()),
        "integrated_rows": int((flags == INTEGRATED).sum()),
        "refitted_rows": int((flags == REFITTED).sum()),
    }
    flag_unusual(model, fit.problem, rows, flags)
    _, chains, length = run.monitored.shape
    return Answer(
        "mcmc",
        model,
        fit,
        posterior,
        describe_drawn(model, posterior, run.monitored, unheld=[*fit.alone.separated, *model.aliased_names]),
        rows,
        flags,
        evidence if error < _LARGEST_EVIDENCE_ERROR else None,
        diagnostics,
        list(run_warnings(run, names, settings)),
        draws_table(names, run.monitored.reshape(len(names), -1), np.indices((chains, length)).reshape(2, -1)),
    )
