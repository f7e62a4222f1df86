"""Each effect's summary for every level, and the marginal densities that a request asks for."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from posterity_engine.compiled.arrays import Indices
from posterity_engine.linalg.rows import EffectRows
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import Columns, as_table, gather, summary_columns
from posterity_engine.posterior.latent import project
from posterity_engine.posterior.marginal import curves_of, describe_shape
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import Posterior

_PIECE = 4096


def effect_tables(model: Model, posterior: Posterior) -> dict[str, pa.Table]:
    tables = {}
    for name, levels, places in _effects(model):

        def of_piece(piece: slice, places: Indices = places) -> Columns:
            mixture, probabilities = _marginals(posterior, places[piece]), model.request.quantiles
            moments = mixture.existing_moments(posterior.predictor_moments)
            return summary_columns("", *mixture.moments(), moments, probabilities, mixture.quantiles(probabilities))

        pieces = [slice(start, start + _PIECE) for start in range(0, len(places), _PIECE)]
        columns = gather(of_piece, pieces, len(places), model.control, 2000 * len(places))
        tables[name] = as_table({"levels": pa.array(levels, pa.string()), **columns})
    return tables


def effect_marginals(model: Model, posterior: Posterior) -> dict[str, dict[str, Any]]:
    found = {}
    for name, levels, places in _effects(model):
        if wanted := model.wanted_marginals.get(name):
            curves = curves_of(_marginals(posterior, places[wanted]))
            found[name] = {
                levels[j]: describe_shape(c, model.request.interval) for j, c in zip(wanted, curves, strict=True)
            }
    return found


def _effects(model: Model) -> Iterator[tuple[str, list[str], Indices]]:
    """Each one's name, levels, and places in u."""
    for effect, start in zip(model.layout.effects, model.layout.starts, strict=True):
        for column, name in enumerate(effect.names):
            yield name, effect.on(model.rows).levels, np.arange(start + column, start + effect.size, effect.width)


def _marginals(posterior: Posterior, places: Indices) -> Mixture:
    count = len(places)
    rows = EffectRows.none(count)._replace(place=places[None].copy(), value=np.ones((1, count)))
    return project(posterior.latent, np.zeros((posterior.transform.shape[1], count)), rows, np.zeros(count)).marginals
