"""A posterior as a table: one column with its arrays end to end, and JSON metadata with their shapes and all else."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from posterity_engine.compiled.arrays import Floats
from posterity_engine.effects import SIGNATURES
from posterity_engine.effects.calls import called_effects
from posterity_engine.effects.group import GroupEffect
from posterity_engine.effects.layout import Layout
from posterity_engine.errors import FitError
from posterity_engine.families import FAMILIES
from posterity_engine.families.family import Family
from posterity_engine.families.links import Link
from posterity_engine.formula.design import Design
from posterity_engine.posterior.latent import Latent
from posterity_engine.posterior.marginal import Curve
from posterity_engine.posterior.mixture import Mixture
from posterity_engine.posterior.posterior import ApproximatePosterior, Posterior, SampledPosterior
from posterity_engine.posterior.reported import Reported

FORMAT_VERSION = 1


def to_table(posterior: Posterior) -> pa.Table:
    reported = posterior.reported
    arrays: list[Any] = [reported.shift, reported.transform, reported.bounds, reported.places]
    arrays += [posterior.keys, posterior.shift, posterior.transform, posterior.parameters]
    if isinstance(posterior, SampledPosterior):
        arrays += [posterior.latent, posterior.numbers]
    elif isinstance(posterior, ApproximatePosterior):
        curves = [array for name in reported.names[len(reported.shift) :] for array in posterior.hyperparameters[name]]
        arrays += [*posterior.latent, *posterior.coefficients, *curves]
    header = {
        "version": FORMAT_VERSION,
        "is_sampled": isinstance(posterior, SampledPosterior),
        "design": posterior.design.as_json(),
        "family": posterior.family.name,
        "link": posterior.link.name,
        "levels": posterior.family.levels,
        "groups": [asdict(effect) for effect in posterior.layout.effects if isinstance(effect, GroupEffect)],
        "leading": posterior.layout.leading,
        "names": reported.names,
        "moments": [posterior.predictor_moments, posterior.response_moments],
        "shapes": [array.shape for array in arrays],
    }
    values = np.concatenate([array.ravel() for array in arrays])
    return pa.table({"values": values}, metadata={"posterior": orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY)})


class Form(NamedTuple):
    """What reading new rows needs of a fit."""

    design: Design
    family: Family
    link: Link
    layout: Layout
    names: list[str]  # of the reported parameters


def read_form(table: pa.Table) -> Form:
    """Any first part of the table will do."""
    return _form(_header(table))


def _header(table: pa.Table) -> dict[str, Any]:
    header = orjson.loads(table.schema.metadata[b"posterior"])
    if header["version"] != FORMAT_VERSION:
        raise FitError("unknown_format", f"This fit is stored in format {header['version']}, from a later version.")
    return header


def _form(header: dict[str, Any]) -> Form:
    family = replace(FAMILIES[header["family"]], levels=tuple(header["levels"]))
    design = Design(**header["design"], effects=SIGNATURES)
    design.terms.has_intercept |= family.is_ordinal
    link = next(link for link in family.links if link.name == header["link"])
    layout = Layout([*(GroupEffect(**each) for each in header["groups"]), *called_effects(design)], header["leading"])
    return Form(design, family, link, layout, header["names"])


def from_table(table: pa.Table) -> Posterior:
    design, family, link, layout, _ = _form(header := _header(table))
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in header["shapes"]])
    pieces = np.split(table["values"].to_numpy().copy(), ends[:-1])
    arrays = (piece.reshape(shape) for piece, shape in zip(pieces, header["shapes"], strict=True))

    def take(count: int) -> list[Floats]:
        return [next(arrays) for _ in range(count)]

    shift, transform, bounds, places, keys = take(5)
    reported = Reported(
        header["names"], shift, transform, bounds, places.astype(np.intp), layout, len(family.levels[1:])
    )
    shared: list[Any] = [design, family, link, layout, reported, keys.astype(np.intp), *take(3)]
    shared += header["moments"]
    if header["is_sampled"]:
        shared += [next(arrays), next(arrays).astype(np.intp)]
        return SampledPosterior(*shared)
    shared += [Latent._make(take(len(Latent._fields))), Mixture._make(take(len(Mixture._fields)))]
    shared += [{name: Curve._make(take(len(Curve._fields))) for name in reported.names[len(shift) :]}]
    return ApproximatePosterior(*shared)
