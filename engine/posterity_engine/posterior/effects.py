"""Each effect's summary for every level, and the marginal densities that a request asks for."""

from typing import Any

import numpy as np
import pyarrow as pa

from posterity_engine.linalg.rows import EffectRows
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns, as_table, gather, summary_columns
from posterity_engine.posterior.marginal import curves_of, describe_shape
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.sample import Sample


def effect_tables(model: Model, posterior: Posterior) -> dict[str, pa.Table]:
    tables = {}
    for name, levels in model.layout.labels(model.locations).items():
        rows = model.layout.level_rows(name, posterior.keys)

        def of_piece(piece: slice, rows: EffectRows = rows) -> Columns:
            marginals, probabilities = posterior.effect_marginals(rows.piece(piece)), model.request.quantiles
            moments = marginals.existing_moments(posterior.predictor_moments)
            mean, sd = marginals.moments()
            return summary_columns("", mean, sd, moments, probabilities, marginals.quantiles(probabilities))

        work = len(levels) * max(2000, 10 * len(posterior.parameters))
        columns = gather(of_piece, posterior.pieces(len(levels)), len(levels), model.control, work)
        tables[name] = as_table({"levels": pa.array(levels, pa.string()), **columns})
    return tables


def effect_marginals(model: Model, posterior: Posterior) -> dict[str, dict[str, Any]]:
    found, labels = {}, model.layout.labels(model.locations) if model.wanted_marginals else {}
    for name, wanted in model.wanted_marginals.items():
        marginals = posterior.effect_marginals(model.layout.level_rows(name, posterior.keys).piece(np.array(wanted)))
        curves = marginals.curves() if isinstance(marginals, Sample) else curves_of(marginals)
        shapes = (describe_shape(curve, model.request.interval) for curve in curves)
        found[name] = dict(zip((labels[name][j] for j in wanted), shapes, strict=True))
    return found
