"""A first look at a table: each column, their correlations, and how collinear a formula's terms are."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from posterity_engine.compiled.arrays import Floats
from posterity_engine.errors import Notice, listed
from posterity_engine.formula.design import DesignRows
from posterity_engine.formula.evaluate import Evaluator
from posterity_engine.formula.syntax import FormulaError
from posterity_engine.model.basis import measure
from posterity_engine.model.build import assign_rows, check_design, declared_levels, design_of
from posterity_engine.model.request import FitRequest
from posterity_engine.posterior.marginal import quantile_key
from posterity_engine.sampler.diagnostics import sorted_quantiles
from posterity_engine.tables.columns import Selection, label
from posterity_engine.workflow.step import Outcome, Step

_MOST_LEVELS, _FEW_NUMBERS, _MOST_CORRELATED = 100, 20, 200
_PIECE_CELLS, _ALIASED = 2**20, 1e-11


@dataclass(kw_only=True)
class Exploration(Step):
    formula: str | None = None
    factors: dict[str, list[Any]] = field(default_factory=dict)
    columns: list[str] | None = None

    def check(self) -> None:
        assert self.table is not None
        self._data, request = (
            Selection(self.table, "data"),
            FitRequest(self.formula or "", factors=self.factors, missing="drop"),
        )
        self._names, declared = (
            list(dict.fromkeys(self.columns or self._data.names)),
            declared_levels(request, self._data),
        )
        for name in self._names:
            self._data.require(name, "columns")
        try:
            self._rows = None if self.formula is None else self._design_rows(request, declared)
        except FormulaError as error:
            raise error.located(request.formula) from None

    def _design_rows(self, request: FitRequest, declared: dict[str, list[str]]) -> DesignRows:
        design = design_of(request, self._data.names)
        design.terms.has_intercept = True  # inflation is of centred columns
        is_fitted, _, notices = assign_rows(request, design, self._data, [])
        evaluator = Evaluator(self._data.where(is_fitted), declared, design.frozen, np.ones(int(is_fitted.sum())))
        check_design(rows := design.evaluate(evaluator))
        self.warnings += notices + evaluator.notices
        return rows

    def run(self) -> Outcome:
        self.control.report("describing the columns", 0.0)
        described = self.control.map(self._described, self._names, 50 * self._data.count * len(self._names))
        columns = dict(zip(self._names, described, strict=True))
        numeric = [name for name, entry in columns.items() if entry.get("sd") and name not in self.factors]
        if len(numeric) > _MOST_CORRELATED:
            detail = (
                f"Only the first {_MOST_CORRELATED} of {len(numeric):,} numeric columns are correlated. Choose them "
                "in `columns`."
            )
            self.warnings.append(Notice(code="columns_left_out", detail=detail))
            numeric = numeric[:_MOST_CORRELATED]
        self.control.report("correlating", 0.5)
        result = {"rows": self._data.count, "columns": columns}
        result["correlations"] = {"columns": numeric, "matrix": self._correlations(numeric, columns).tolist()}
        return Outcome(result | ({} if self._rows is None else {"variance_inflation": self._inflation(self._rows)}), {})

    def _described(self, name: str) -> dict[str, Any]:
        assert self.table is not None
        if (kind := self._data.kind(name)) == "other":
            return {"type": kind, "missing": self.table[name].null_count}
        present = self._data.where(~self._data.nulls(name))
        found: dict[str, Any] = {"type": kind, "missing": self._data.count - present.count, "distinct": 0}
        if not present.count:
            return found
        if kind in ("integer", "number"):
            values = np.sort(present.numbers(name))
            found |= {"distinct": 1 + int(np.count_nonzero(values[1:] != values[:-1]))} | self._numbers(values)
        if kind not in ("integer", "number") or found["distinct"] <= _FEW_NUMBERS or name in self.factors:
            counts = pa.Table.from_struct_array(pc.value_counts(present.cells(name)))
            top = counts.sort_by([("counts", "descending"), ("values", "ascending")])[:_MOST_LEVELS].sort_by("values")
            found |= {
                "distinct": counts.num_rows,
                "levels": dict(zip(map(label, top["values"].to_pylist()), top["counts"].to_pylist(), strict=True)),
            }
        return found

    def _numbers(self, ordered: Floats) -> dict[str, Any]:
        finite = ordered[np.isfinite(ordered)]
        found: dict[str, Any] = {"infinite": len(ordered) - len(finite), "zeros": int((finite == 0).sum())}
        if not len(finite):
            return found
        with np.errstate(all="ignore"):
            spread = 0.0 if finite[0] == finite[-1] else float(finite.std(ddof=1))
            found |= {"mean": float(finite.mean()), "sd": spread, "min": float(finite[0]), "max": float(finite[-1])}
            quantiles = sorted_quantiles(finite, self.quantiles).tolist()
        return found | {"quantiles": dict(zip(map(quantile_key, self.quantiles), quantiles, strict=True))}

    def _correlations(self, names: list[str], described: dict[str, Any]) -> Floats:
        """Pearson's, each on the rows that have both."""
        count, first, second, cross = np.zeros((4, len(names), len(names)))
        stride = _PIECE_CELLS // max(len(names), 1)
        with np.errstate(all="ignore"):
            for start in range(0, self._data.count * bool(names), stride):
                self.control.check()
                piece = Selection(self._data.table.select(names)[start : start + stride], "data")
                scores = np.array(
                    [(piece.numbers(name) - described[name]["mean"]) / described[name]["sd"] for name in names]
                )
                is_there = 1.0 * np.isfinite(scores)
                scores[is_there == 0] = 0.0
                count, cross = count + is_there @ is_there.T, cross + scores @ scores.T
                first, second = first + scores @ is_there.T, second + np.square(scores) @ is_there.T
            spread = second - np.square(first) / count
            spread[spread < 1e-12 * second] = np.nan
            return np.clip((cross - first * first.T / count) / np.sqrt(spread * spread.T), -1, 1)

    def _inflation(self, rows: DesignRows) -> dict[str, Any]:
        """For a term of several columns it is generalised (Fox and Monette 1992)."""
        columns, gram = rows.columns()[1:], measure(rows, np.ones(rows.count), self.control).gram[1:, 1:]
        size = np.sqrt(np.diag(gram)) + 1e-300
        spread, axes = np.linalg.eigh(correlation := gram / size / size[:, None])
        is_lost, terms = spread < _ALIASED, dict[str, list[int]]()
        is_aliased, inverse = (
            (np.abs(axes[:, is_lost]) > 1e-5).any(axis=1),
            axes[:, ~is_lost] / spread[~is_lost] @ axes[:, ~is_lost].T,
        )
        for j, column in enumerate(columns):
            terms.setdefault(":".join(rows.design.variables[index].title for index, _ in column.parts), []).append(j)
        if is_aliased.any():
            names = listed([columns[j].name for j in np.flatnonzero(is_aliased)], 10)
            self.warnings.append(
                Notice(code="aliased_columns", detail=f"The inflation of {names} is infinite, and shown as null.")
            )

        def of_term(own: list[int]) -> dict[str, float]:
            logs = sum(np.linalg.slogdet(each[np.ix_(own, own)])[1] for each in (correlation, inverse))
            factor = np.nan if is_aliased[own].any() else float(np.exp(logs))
            return {"vif": factor, "df": len(own), "se_inflation": factor ** (0.5 / len(own))}

        coefficients = {column.name: of_term([j])["vif"] for j, column in enumerate(columns)}
        return {
            "rows": rows.count,
            "terms": {name: of_term(own) for name, own in terms.items()},
            "coefficients": coefficients,
        }
