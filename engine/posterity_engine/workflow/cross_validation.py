"""Leave-one-group-out cross-validation, by fitting again without each group."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from posterity_engine.assess.drawn_rows import drawn_log_likelihoods
from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import InputError, PosterityError, listed
from posterity_engine.families.callbacks import Likelihood
from posterity_engine.fit import posterior_of
from posterity_engine.model.build import build_model
from posterity_engine.model.model import Model
from posterity_engine.posterior.columns import as_table
from posterity_engine.posterior.mixture import Mixture, warped
from posterity_engine.posterior.posterior import Posterior
from posterity_engine.posterior.predictor import Predictor
from posterity_engine.posterior.sample import Sample, pieces_of
from posterity_engine.workflow.covariates import grouping
from posterity_engine.workflow.step import Outcome, Step
from posterity_engine.workflow.stored_fit import doubts_among

_MOST_FOLDS, _USUAL_FOLDS, _MOST_REFITTED_ROWS = 200, 10, 5e6
_WIDE_DRAWS = 1000  # enough where each is a whole normal
_EVEN = np.linspace(-2.9, 2.9, 33)
_NODES, _WIDTHS, _ZOOMS = np.sinh(_EVEN), np.cosh(_EVEN) * (_EVEN[1] - _EVEN[0]), 30


@dataclass(kw_only=True)
class CrossValidation(Step):
    by: list[str]
    folds: int | None = None

    def check(self) -> None:
        self._codes, self._labels = grouping(self.model.evaluator.selection, self.by, self.fit.request.factors)
        if (count := len(self._labels)) < 2:
            raise InputError(
                "single_level", f"{listed(self.by)} has one level; leaving it out leaves no row.", field="by"
            )
        is_few = count <= _MOST_FOLDS and count * len(self._codes) <= _MOST_REFITTED_ROWS
        self._count = min(self.folds or (count if is_few else _USUAL_FOLDS), count)
        shuffled = np.random.default_rng([self.seed, 8]).permutation(count) if self._count < count else np.arange(count)
        self._fold = shuffled % self._count
        self._without(0)

    def _without(self, fold: int) -> Model:
        """The rest of the rows, with this fold's as the ones to predict."""
        model, is_out = self.model, self._fold[self._codes] == fold
        request, table, fitted = model.request, model.evaluator.selection.table, model.roles.fitted
        if model.family.is_ordinal:
            request = replace(
                request,
                factors={next(model.design.response.names()).value: list(model.family.levels)} | request.factors,
            )
        try:
            return build_model(
                replace(request, predict_groups="conditional"),
                table.take(fitted[~is_out]),
                table.take(fitted[is_out]),
                self.control,
            )
        except InputError as error:
            raise self._explained(error, fold) from None

    def _explained(self, error: PosterityError, fold: int) -> PosterityError:
        advice = " A fixed term cannot predict a level that it has not seen; a group term can." * (
            error.code == "unseen_level"
        )
        return type(error)(error.code, f"{self._context(fold)}{error.detail}{advice}", field="by")

    def _context(self, fold: int) -> str:
        return f"Without {listed([self._labels[j] for j in np.flatnonzero(self._fold == fold)], 3)}: "

    @property
    def refits(self) -> int:
        return self._count

    def run(self) -> Outcome:
        model, density = self.model, np.empty(len(self._codes))
        for fold in range(self._count):
            self.control.begin_part(fold, self._count)
            rest, is_out = self._without(fold), self._fold[self._codes] == fold
            try:
                posterior, warnings = posterior_of(rest)
            except PosterityError as error:
                raise self._explained(error, fold) from None
            self.warnings += doubts_among(warnings, self._context(fold))
            density[is_out] = self._held_out(rest, posterior, model.response.y[is_out], model.response.extra[is_out])
        weight = model.response.weight
        sums, counts = np.bincount(self._codes, weight * density), np.bincount(self._codes, weight)
        # Groups are the independent units, and their sizes are fixed.
        spread = np.square(sums - counts * sums.sum() / counts.sum()).sum() * len(sums) / (len(sums) - 1)
        result = {
            "folds": self._count,
            "elpd": float(sums.sum()),
            "elpd_se": math.sqrt(spread),
            "elpd_loo": self.fit.result["criteria"]["elpd_loo"],
        }
        groups = {"levels": pa.array(self._labels, pa.string()), "fold": self._fold + 1, "count": counts, "elpd": sums}
        return Outcome(
            result,
            {
                "by_group": as_table(groups),
                "held_out": as_table({"row": model.roles.fitted + 1, "log_density": density}),
            },
        )

    def _held_out(self, rest: Model, posterior: Posterior, y: Floats, extra: Floats) -> Floats:
        assert rest.predict_rows is not None
        predictor, likelihood = _Components(posterior, rest.predict_rows, self.seed), self.model.likelihood
        pieces = pieces_of(len(y), len(posterior.parameters) * len(_NODES) // 4 + 1)

        def of_piece(piece: slice) -> Floats:
            return log_predictive(
                likelihood, posterior.parameters, predictor.marginals(piece).new, y[piece], extra[piece]
            )

        return np.concatenate(list(self.control.map(of_piece, pieces, 2000 * len(y) * len(posterior.parameters))))


class _Components(Predictor):
    """It keeps what a draw leaves open as a variance, since one draw of it would seldom land near a precise row."""

    def _extended(self, known: Any, variance: Floats, piece: slice) -> Mixture | Sample:
        if not isinstance(known, Sample):
            return super()._extended(known, variance, piece)
        return Mixture(
            np.full(len(variance), 1 / len(variance)), known.draws, np.sqrt(variance), np.zeros_like(variance)
        )


def log_predictive(
    likelihood: Likelihood, parameters: Floats, predictor: Mixture | Sample, y: Floats, extra: Floats
) -> Floats:
    """Each row's log density. The nodes close in on wherever its likelihood and each component overlap."""
    if isinstance(predictor, Sample):
        return special.logsumexp(
            drawn_log_likelihoods(likelihood, parameters, y, extra, predictor.draws), 1
        ) - math.log(len(parameters))
    if len(parameters) > _WIDE_DRAWS:
        kept = np.arange(_WIDE_DRAWS) * len(parameters) // _WIDE_DRAWS
        parameters, predictor = (
            parameters[kept],
            Mixture(np.full(_WIDE_DRAWS, 1 / _WIDE_DRAWS), *(part[kept] for part in predictor[1:])),
        )
    points, rows = predictor.mean.shape
    point, (centre, scale) = (
        np.repeat(np.arange(points), len(_NODES)),
        np.multiply.outer([0.0, 1.0], np.ones((points, 1, rows))),
    )
    for _ in range(_ZOOMS):
        z = centre + scale * _NODES[:, None]
        terms = drawn_log_likelihoods(
            likelihood, parameters[point], y, extra, warped(predictor, point, z.reshape(-1, rows))
        )
        terms = (
            np.nan_to_num(terms.T.reshape(z.shape), nan=-1e300, neginf=-1e300)
            - np.square(z) / 2
            + np.log(scale * _WIDTHS[:, None])
        )
        share = np.exp(terms - (highest := terms.max(axis=1, keepdims=True)))
        share /= (total := share.sum(axis=1, keepdims=True))
        found = (share * z).sum(axis=1, keepdims=True)
        spread = np.sqrt((share * np.square(z - found)).sum(axis=1, keepdims=True))
        spacing = scale * (share * _WIDTHS[:, None]).sum(axis=1, keepdims=True)
        if ((spread > 1.2 * spacing) & (np.abs(found - centre) + 3 * spread < scale * _NODES[-1])).all():
            break
        centre, scale = found, np.maximum(spread, spacing / 2)
    return special.logsumexp((highest + np.log(total))[:, 0], 0, predictor.weight[:, None]) - math.log(2 * math.pi) / 2
