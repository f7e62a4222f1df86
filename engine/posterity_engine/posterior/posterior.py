"""A fitted model: enough to summarise and to predict, with no need of the data."""

from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import orjson
import pyarrow as pa

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.effects.group import GroupEffect
from posterity_engine.effects.layout import Layout
from posterity_engine.errors import FitError
from posterity_engine.families import FAMILIES
from posterity_engine.families.callbacks import Likelihood
from posterity_engine.families.family import Family
from posterity_engine.families.links import Link
from posterity_engine.formula.design import Design
from posterity_engine.posterior.latent import Latent
from posterity_engine.posterior.marginal import Curve
from posterity_engine.posterior.mixture import Mixture

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Posterior:
    design: Design
    family: Family
    link: Link
    layout: Layout
    keys: Indices  # of the entries of u's precision
    shift: Floats  # the coefficients are shift + transform x
    transform: Floats
    parameters: Floats  # (points, every hyperparameter), in the layout's order
    latent: Latent
    coefficients: Mixture
    hyperparameters: dict[str, Curve]
    predictor_moments: int  # how many of the mean and the sd exist
    response_moments: int

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.family.likelihood(self.link)

    def to_table(self) -> pa.Table:
        """One column with the arrays end to end, and JSON metadata with their shapes and all else."""
        curves = [array for curve in self.hyperparameters.values() for array in curve]
        arrays = [self.keys, self.shift, self.transform, self.parameters, *self.latent, *self.coefficients, *curves]
        header = {
            "version": FORMAT_VERSION,
            "design": self.design.as_json(),
            "family": self.family.name,
            "link": self.link.name,
            "effects": [asdict(effect) for effect in self.layout.effects],
            "leading": self.layout.leading,
            "hyperparameters": list(self.hyperparameters),
            "moments": [self.predictor_moments, self.response_moments],
            "shapes": [array.shape for array in arrays],
        }
        values = np.concatenate([array.ravel() for array in arrays])
        return pa.table(
            {"values": values}, metadata={"posterior": orjson.dumps(header, option=orjson.OPT_SERIALIZE_NUMPY)}
        )

    @classmethod
    def from_table(cls, table: pa.Table) -> "Posterior":
        header = orjson.loads(table.schema.metadata[b"posterior"])
        if header["version"] != FORMAT_VERSION:
            raise FitError("unknown_format", f"This fit is stored in format {header['version']}, from a later version.")
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in header["shapes"]])
        pieces = np.split(table["values"].to_numpy().copy(), ends[:-1])
        arrays = (piece.reshape(shape) for piece, shape in zip(pieces, header["shapes"], strict=True))

        def take(count: int) -> list[Floats]:
            return [next(arrays) for _ in range(count)]

        family = FAMILIES[header["family"]]
        keys, shift, transform, parameters = take(4)
        return cls(
            Design(**header["design"]),
            family,
            next(link for link in family.links if link.name == header["link"]),
            Layout([GroupEffect(**effect) for effect in header["effects"]], header["leading"]),
            keys.astype(np.intp),
            shift,
            transform,
            parameters,
            Latent._make(take(len(Latent._fields))),
            Mixture._make(take(len(Mixture._fields))),
            {name: Curve._make(take(len(Curve._fields))) for name in header["hyperparameters"]},
            *header["moments"],
        )
