"""Predictions from a stored fit."""

from dataclasses import dataclass

from posterity_engine.posterior.columns import as_table
from posterity_engine.posterior.predict import predict
from posterity_engine.workflow.rows_step import RowsStep
from posterity_engine.workflow.step import Outcome


@dataclass(kw_only=True)
class Predictions(RowsStep):
    def check(self) -> None:
        self.choose_rows()
        self._rows = self.read(self.selection)

    def run(self) -> Outcome:
        self.control.report("predicting", 0.0)
        columns = predict(self.fit.posterior, self._rows, self.quantiles, self.control, self.seed)
        numbers = {} if self.selection.rows is None else self.row_numbers()
        return Outcome({"groups": self.treatment, **self.about_rows}, {"predictions": as_table(numbers | columns)})
