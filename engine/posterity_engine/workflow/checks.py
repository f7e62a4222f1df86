"""Predictive checks: could the model, or its prior, have produced data like these?"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from posterity_engine.assess.observations import randomised_pit
from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.model.new_rows import INTEGRATED
from posterity_engine.posterior.columns import Columns, as_table
from posterity_engine.posterior.marginal import quantile_key, summary
from posterity_engine.posterior.posterior import Posterior, SampledPosterior
from posterity_engine.posterior.predict import predict
from posterity_engine.posterior.sample import Sample
from posterity_engine.workflow.covariates import grouping
from posterity_engine.workflow.replicates import Simulation
from posterity_engine.workflow.rows_step import Drawn, copies
from posterity_engine.workflow.statistics import DISPERSION, chance_above, statistics
from posterity_engine.workflow.step import Outcome
from posterity_engine.workflow.summaries import summarised

_USUAL_DRAWS, _BATCH_CELLS = 4000, 2**23
_LEVEL, _BINS = 0.05, 10
_CENSORED_TRIES = 60


@dataclass(kw_only=True)
class Checks(Simulation):
    statistics: list[str] = field(default_factory=list)
    by: list[str] = field(default_factory=list)
    along: str | None = None

    def check(self) -> None:
        model, fitted = self.model, self.model.evaluator.selection
        self.choose_rows()
        usual = ["mean", "sd", "min", "max", *["zeros"] * (model.family.is_discrete and not model.family.is_ordinal)]
        self._names = list(dict.fromkeys(self.statistics or [*usual, DISPERSION]))
        (codes, self._labels), rows = grouping(fitted, self.by, self.fit.request.factors), copies(model.response.weight)
        self._order = rows[np.argsort(codes[rows], kind="stable")]
        self._starts = np.searchsorted(codes[self._order], np.arange(len(self._labels)))
        self._rows = self.read(fitted.take(self._order))
        if self.along is not None:
            self._along = grouping(fitted, [self.along], self.fit.request.factors)[0]
        self.check_source(_USUAL_DRAWS, 8 * len(rows), 2 * len(self._names) * len(self._labels))

    def run(self) -> Outcome:
        (posterior, about), response, size = self.parameter_draws(), self.model.response, len(self._order)
        about.pop("parameters", None)
        batches = np.array_split(np.arange(self.count), math.ceil(self.count / max(_BATCH_CELLS // size, 1)))
        overall, grouped, explained, row_chance = list[Floats](), list[Floats](), list[Floats](), np.zeros(size)
        for number, batch in enumerate(batches):
            self.control.report("simulating", 0.9 * number / len(batches))
            sides, r_squared = self._simulated(posterior.at(batch), self.seed + number)
            overall.append(self._statistics(sides, self._starts[:1]))
            grouped += [self._statistics(sides, self._starts)] if self.by else []
            explained.append(r_squared)
            row_chance += chance_above(sides[0][0], sides[1][0], 0) * len(batch) / self.count
        result = about | {"statistics": self._overall(*np.concatenate(overall, axis=2)[..., 0])}
        result["r_squared"] = _summary(np.concatenate(explained), self.quantiles)
        chance = np.bincount(self._order, row_chance) / response.weight
        tables = {
            "p_values": as_table({"row": self.model.roles.fitted + 1, "observed": response.observed, "p_value": chance})
        }
        if self.source == "posterior":
            result["pit"] = self._uniformity()
        if self.by:
            tables["by_group"] = self._by_group(*np.concatenate(grouped, axis=2))
        if self.along is not None:
            tables["intervals"], result["coverage"] = self._intervals(
                self.along, posterior if self.source == "prior" else self.fit.posterior
            )
        return Outcome(result, tables)

    def _simulated(self, posterior: SampledPosterior, seed: int) -> tuple[list[tuple[Floats, Floats]], Floats]:
        """The replicates and the data, each with its squared Pearson residuals; and R² (Gelman and others 2019)."""
        drawn, response = Drawn(posterior, self._rows, seed), self.model.response
        shape = len(posterior.latent), len(self._order)
        replicates, own_pearson, pearson = np.empty((3, *shape))
        is_censored = None if response.is_censored is None else response.is_censored[self._order]
        observed = np.tile(response.observed[self._order], (1 if is_censored is None else shape[0], 1))
        centre = response.observed.mean()

        def of_piece(piece: slice) -> Floats:
            eta = drawn.predictor.marginals(piece).new.draws
            (_, mean, variance), replicates[:, piece] = drawn.moments(eta, piece), drawn.observe(eta, piece)
            if is_censored is not None:
                _complete(drawn, eta, piece, observed[:, piece], is_censored[piece])
            with np.errstate(all="ignore"):
                # A heavy tail has no variance, and then only the residuals' sizes are compared.
                precision = np.where(np.isfinite(variance), 1 / np.maximum(variance, 1e-300), 1.0)
                own_pearson[:, piece] = np.square(replicates[:, piece] - mean) * precision
                pearson[:, piece] = np.square(observed[:, piece] - mean) * precision
                mean -= centre
                return np.array([mean.sum(axis=1), np.einsum("ij,ij->i", mean, mean), variance.sum(axis=1)])

        with np.errstate(all="ignore"):
            first, second, noise = np.sum(list(self.control.map(of_piece, drawn.pieces, drawn.work)), axis=0) / shape[1]
            spread = np.maximum(second - np.square(first), 0) * shape[1] / (shape[1] - 1)
            return [(replicates, own_pearson), (observed, pearson)], spread / (spread + noise)

    def _statistics(self, sides: list[tuple[Floats, Floats]], starts: Indices) -> Floats:
        found = self.control.map(lambda side: statistics(self._names, *side, starts), sides, 20 * sides[0][0].size)
        return np.array(np.broadcast_arrays(*found))

    def _overall(self, replicated: Floats, observed: Floats) -> dict[str, Any]:
        chances, found = chance_above(replicated, observed, 1), {}
        for name, draws, seen, chance in zip(self._names, replicated, observed, chances.tolist(), strict=True):
            found[name] = {
                "observed": _typical(seen),
                "p_value": chance,
                "rejected": min(chance, 1 - chance) < _LEVEL / 2,
            }
            found[name]["replicated"] = _summary(draws, self.quantiles) | {"draws": draws[:1000].tolist()}
        return found

    def _by_group(self, replicated: Floats, observed: Floats) -> pa.Table:
        columns = {
            "levels": pa.array(self._labels, pa.string()),
            "count": np.diff(self._starts, append=len(self._order)),
        }
        for name, draws, seen in zip(self._names, replicated, observed, strict=True):
            key = f"statistics[{name}]"
            columns |= {f"{key}.observed": _typical(seen), f"{key}.p_value": chance_above(draws, seen, 0)}
            columns |= summarised(key, draws, self.quantiles)
        return as_table(columns)

    def _uniformity(self) -> dict[str, Any]:
        """Of the leave-one-out PIT, by Kolmogorov's test with Stephens' correction."""
        model, table = self.model, self.fit.read("observations")
        pit, cpo = (table[name].to_numpy()[model.roles.fitted[self._order]] for name in ("pit", "cpo"))
        uniform, is_censored = np.random.default_rng([self.seed, 7]).random(len(pit)), model.response.is_censored
        values = randomised_pit(
            pit, cpo, uniform, model.family.is_discrete, None if is_censored is None else is_censored[self._order]
        )
        values = np.sort(values[np.isfinite(values)])
        count = max(len(values), 1)
        distance = 0.5 / count + float(np.abs(values - (np.arange(len(values)) + 0.5) / count).max(initial=0))
        p_value = float(special.kolmogorov(distance * (count**0.5 + 0.12 + 0.11 / count**0.5)))
        band = np.ceil(special.bdtrik([_LEVEL / 2, 1 - _LEVEL / 2], count, 1 / _BINS))
        histogram = {"counts": np.histogram(values, _BINS, (0, 1))[0].tolist(), "band": np.nan_to_num(band).tolist()}
        return {"statistic": distance, "p_value": p_value, "rejected": p_value < _LEVEL, "histogram": histogram}

    def _intervals(self, along: str, posterior: Posterior) -> tuple[pa.Table, dict[str, float]]:
        """Each row's predictive summary, in that column's order; and the share of rows up to each quantile."""
        model, order = self.model, np.argsort(self._along, kind="stable")
        selection = model.evaluator.selection.take(order)
        rows = self.fit.new_rows(selection, INTEGRATED if self._is_new else self.treatment)
        found, observed = (
            predict(posterior, rows, self.quantiles, self.control, self.seed),
            model.response.observed[order],
        )
        columns: Columns = {
            "row": selection.places + 1,
            "x": selection.cells(along).combine_chunks(),
            "observed": observed,
        }
        columns |= {name: values for name, values in found.items() if name.startswith("response.")}
        weight = model.response.weight[order] * (1 if model.response.is_censored is None else np.nan)
        keys = map(quantile_key, self.quantiles)
        return as_table(columns), {
            key: float(weight @ (observed <= found[f"response.q{key}"]) / weight.sum()) for key in keys
        }


def _complete(drawn: Drawn, eta: Floats, piece: slice, observed: Floats, is_censored: np.ndarray) -> None:
    """Draws each censored value from beyond its limit. One that is all but impossible stays at the limit."""
    is_open = np.tile(is_censored, (len(eta), 1))
    for attempt in range(_CENSORED_TRIES):
        if not is_open.any():
            break
        values = drawn.observe(eta, piece, 10 + attempt)
        is_taken = is_open & (values > observed)
        observed[is_taken], is_open[is_taken] = values[is_taken], False


def _typical(observed: Floats) -> Any:
    """One that depends on the parameters is averaged over them."""
    return np.where((observed == observed[0]).all(axis=0), observed[0], observed.mean(axis=0))[()]


def _summary(draws: Floats, probabilities: list[float]) -> dict[str, Any]:
    sample = Sample(draws[:, None])
    with np.errstate(all="ignore"):
        [mean], [sd] = sample.moments()
        return summary(mean, sd, 2, probabilities, sample.quantiles(probabilities)[:, 0])
