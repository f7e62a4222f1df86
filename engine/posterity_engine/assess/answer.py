"""What each method has to say of a model, in one shape."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from posterity_engine.assess.drawn_repair import LARGEST_PARETO_K, repair_drawn
from posterity_engine.assess.drawn_rows import assess_drawn_rows
from posterity_engine.assess.flags import INTEGRATED, REFITTED
from posterity_engine.assess.leave_one_out import repair
from posterity_engine.errors import Notice
from posterity_engine.inla.approximate import Approximation
from posterity_engine.mcmc.sample import Sampling
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns
from posterity_engine.posterior.draws import draws_table
from posterity_engine.posterior.parameters import Entries, describe_approximated, describe_drawn
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.sampler.report import describe_run, run_warnings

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
    evidence = approximation.log_marginal_likelihood() if model.has_proper_prior else None
    posterior, parameters = approximation.posterior, describe_approximated(model, approximation.posterior)
    diagnostics = {"refitted_rows": refits}
    return Answer("inla", model, approximation, posterior, parameters, rows, flags, evidence, diagnostics, warnings)


def sampled(sampling: Sampling) -> Answer:
    model, run, posterior, fit = sampling.model, sampling.run, sampling.posterior, sampling.approximation
    names, settings = posterior.reported.names, model.request.mcmc
    evidence, error = sampling.log_evidence if model.has_proper_prior else (math.nan, math.nan)
    model.control.report("assessing rows", 0.75)
    rows = assess_drawn_rows(model, fit.problem, posterior)
    model.control.report("repairing influential rows", 0.85)
    flags = repair_drawn(sampling, rows)
    diagnostics = describe_run(run, names, settings) | {
        "summarised_draws": len(posterior.latent),
        "log_marginal_likelihood_mcse": error,
        "high_pareto_k_rows": int((rows["pareto_k"] > LARGEST_PARETO_K).sum()),
        "integrated_rows": int((flags == INTEGRATED).sum()),
        "refitted_rows": int((flags == REFITTED).sum()),
    }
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
