"""How far the posterior follows the coefficients' priors."""

from dataclasses import dataclass, field, replace
from typing import Any

from posterity_engine.errors import InputError
from posterity_engine.fit import fit
from posterity_engine.model.build import build_model
from posterity_engine.workflow.step import Outcome, Step
from posterity_engine.workflow.stored_fit import doubts_among

_KINDS = ("coefficients", "hyperparameters")


@dataclass(kw_only=True)
class Sensitivity(Step):
    percent: list[float] = field(default_factory=lambda: [-20.0, 20.0])

    def check(self) -> None:
        if all(entry["prior"]["dist"] == "flat" for entry in self.fit.result["coefficients"].values()):
            raise InputError(
                "improper_prior", "Every coefficient's prior is flat, and has no mean or variance to change."
            )
        data, request = self.fit.read_data(), self.fit.refit_request
        self._models = [
            build_model(replace(request, prior_inflation=1 + each / 100), data, None, self.control)
            for each in self.percent
        ]

    @property
    def refits(self) -> int:
        return len(self.percent)

    def run(self) -> Outcome:
        original, refits = {kind: self.fit.result[kind] for kind in _KINDS}, []
        for number, percent in enumerate(self.percent):
            self.control.begin_part(number, len(self.percent))
            found = fit(self._models.pop(0)).result
            self.warnings += doubts_among(found["warnings"], f"At {percent:+g}%: ")
            refit = {"percent": percent, "method": found["method"], "criteria": found["criteria"]}
            for kind in _KINDS:
                refit[kind] = {
                    name: entry | {"change": _change(original[kind][name], entry)}
                    for name, entry in found[kind].items()
                }
            refits.append(refit)
        shifts = [entry["change"]["in_sds"] for refit in refits for kind in _KINDS for entry in refit[kind].values()]
        largest = max((abs(shift) for shift in shifts if shift is not None), default=None)
        return Outcome({"largest_change_in_sds": largest, "original": original, "refits": refits}, {})


def _change(before: dict[str, Any], after: dict[str, Any]) -> dict[str, float | None]:
    """Null where a moment does not exist."""

    def over(top: float | None, bottom: float | None) -> float | None:
        return top / bottom if top is not None and bottom else None

    moved = None if None in (before["mean"], after["mean"]) else after["mean"] - before["mean"]
    percent = over(moved, before["mean"] and abs(before["mean"]) / 100)
    return {
        "mean": moved,
        "percent": percent,
        "in_sds": over(moved, before["sd"]),
        "sd_ratio": over(after["sd"], before["sd"]),
    }
