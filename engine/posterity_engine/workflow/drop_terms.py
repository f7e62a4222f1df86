"""The model without each of its terms in turn, on the same rows, ranked."""

from dataclasses import dataclass, replace

from posterity_engine.errors import InputError, Notice, PosterityError, quoted
from posterity_engine.fit import fit
from posterity_engine.formula.rewrite import with_one_term_fewer
from posterity_engine.model.build import build_model
from posterity_engine.workflow.comparison import Scores, fitted_log_cpo, rank
from posterity_engine.workflow.step import Outcome, Step
from posterity_engine.workflow.update import inherit, without_priors

_MOST_TERMS = 200


@dataclass(kw_only=True)
class DropTerms(Step):
    def check(self) -> None:
        if len(self.model.design.terms.terms) > _MOST_TERMS:
            raise InputError("too_large", f"The formula has more than {_MOST_TERMS} terms to drop in turn.")
        self._formulas = dict(with_one_term_fewer(self.model.design))
        if not self._formulas:
            raise InputError("invalid_request", "The formula has no term to drop.")

    @property
    def refits(self) -> int:
        return len(self._formulas)

    def run(self) -> Outcome:
        full, data = self.model.request, self.model.evaluator.selection.table.take(self.model.roles.fitted)
        log_cpo = fitted_log_cpo(self.fit.read("observations"))
        scores = [Scores({"dropped": None, "dropped_priors": []}, "The full model", self.fit.result, log_cpo)]
        for number, (term, formula) in enumerate(self._formulas.items()):
            self.control.begin_part(number, len(self._formulas))
            try:
                request, dropped = inherit(request := replace(full, formula=formula), without_priors(request, data))
                found = fit(build_model(request, data, None, self.control))
            except PosterityError as error:
                self.control.check()
                self.warnings.append(Notice(code="not_fitted", detail=f"Without {quoted(term)}: {error.detail}"))
                continue
            label = {"dropped": term, "dropped_priors": dropped}
            scores.append(
                Scores(label, f"Without {quoted(term)}", found.result, fitted_log_cpo(found.tables["observations"]))
            )
        ranked = rank(scores, self.model.response.weight)
        self.warnings += ranked.pop("warnings")[len(self.fit.doubts) :]
        return Outcome(ranked, {})
