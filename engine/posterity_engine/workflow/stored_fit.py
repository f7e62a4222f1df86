"""A finished fit, as later steps read it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from posterity_engine.control import Control
from posterity_engine.errors import Notice
from posterity_engine.formula.syntax import FormulaError
from posterity_engine.model.build import build_model
from posterity_engine.model.model import Model
from posterity_engine.model.new_rows import CONDITIONAL, NewRows, read_new_rows
from posterity_engine.model.request import FitRequest
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.stored import Form, from_table, read_form
from posterity_engine.tables.columns import Selection

POSTERIOR = "posterior"  # the name of its table
_DOUBTS = ("approximation_unreliable", "not_converged", "divergences", "two_modes")


@dataclass(frozen=True)
class StoredFit:
    id: str
    fields: dict[str, Any]  # of its request
    result: dict[str, Any]
    read: Callable[..., pa.Table]  # (the name of one of its tables, and perhaps a first and a last row)
    read_data: Callable[[], pa.Table]

    @cached_property
    def request(self) -> FitRequest:
        return FitRequest.from_json(self.fields)

    @cached_property
    def form(self) -> Form:
        return read_form(self.read(POSTERIOR, 0, 1))

    @cached_property
    def posterior(self) -> Posterior:
        return from_table(self.read(POSTERIOR))

    @property
    def doubts(self) -> list[Notice]:
        """The warnings that hold for whatever is computed from it."""
        return doubts_among(self.result["warnings"])

    @property
    def refit_request(self) -> FitRequest:
        """For the posterior and its criteria alone."""
        return replace(self.request, likelihood=None, effect_marginals={}, notices=[])

    def model(self, control: Control) -> Model:
        return build_model(self.refit_request, self.read_data(), None, control)

    def new_rows(self, selection: Selection, groups: str = CONDITIONAL, given: tuple[str, ...] = ()) -> NewRows:
        design, family, _, layout, _ = self.form
        known = next(iter(self.request.known_columns().values()), None)
        try:
            return read_new_rows(design, layout, selection, family, known, groups, given)
        except FormulaError as error:
            raise error.located(design.formula) from None

    def effect_levels(self, name: str) -> list[str]:
        return self.read(self.result["effects"][name])["levels"].to_pylist()


def doubts_among(warnings: list[Notice], context: str = "") -> list[Notice]:
    return [Notice(code=each["code"], detail=context + each["detail"]) for each in warnings if each["code"] in _DOUBTS]
