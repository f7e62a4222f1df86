"""Each effect's summary for every level, and the marginal densities that a request asks for."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from posterity_engine.compiled.arrays import Indices
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns, as_table, gather, summary_columns
from posterity_engine.posterior.marginal import curves_of, describe_shape
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.sample import Sample


def effect_tables(model: Model, posterior: Posterior) -> dict[str, pa.Table]:
    tables = {}
    for name, levels, places in _effects(model):

        def of_piece(piece: slice, places: Indices = places) -> Columns:
            marginals, probabilities = posterior.effect_marginals(places[piece]), model.request.quantiles
            moments = marginals.existing_moments(posterior.predictor_moments)
            mean, sd = marginals.moments()
            return summary_columns("", mean, sd, moments, probabilities, marginals.quantiles(probabilities))

        work = len(places) * max(2000, 10 * len(posterior.parameters))
        columns = gather(of_piece, posterior.pieces(len(places)), len(places), model.control, work)
        tables[name] = as_table({"levels": pa.array(levels, pa.string()), **columns})
    return tables


def effect_marginals(model: Model, posterior: Posterior) -> dict[str, dict[str, Any]]:
    found = {}
    for name, levels, places in _effects(model):
        if wanted := model.wanted_marginals.get(name):
            marginals = posterior.effect_marginals(places[wanted])
            curves = marginals.curves() if isinstance(marginals, Sample) else curves_of(marginals)
            found[name] = {
                levels[j]: describe_shape(c, model.request.interval) for j, c in zip(wanted, curves, strict=True)
            }
    return found


def _effects(model: Model) -> Iterator[tuple[str, list[str], Indices]]:
    """Each one's name, levels, and places in u."""
    for effect in model.layout.effects:
        for name in effect.names:
            yield name, effect.on(model.rows).levels, model.layout.places[name]
