"""From a formula's calls, such as rw1(t), to their effects."""

from collections import Counter
from typing import Any

from posterity_engine import limits
from posterity_engine.effects import EFFECTS
from posterity_engine.effects.structured import Lesson, Structured, series_of
from posterity_engine.formula.design import Design, EffectCall
from posterity_engine.formula.evaluate import Evaluator
from posterity_engine.formula.syntax import FormulaError


def learn_calls(design: Design, evaluator: Evaluator, graphs: dict[str, Any], unit: float) -> None:
    """Leaves each one's state in the design."""
    assert evaluator.weight is not None
    for call in design.calls:
        series, levels = series_of(call, evaluator)
        state = EFFECTS[call.node.value].learn(Lesson(call, evaluator, evaluator.weight, series, graphs, unit))
        design.frozen[call.node.text] = state | {"by": levels}


def called_effects(design: Design) -> list[Structured]:
    """A name leaves out the settings, unless it would then be another's."""
    plain, effects = Counter(map(_plain_name, design.calls)), list[Structured]()
    for call in design.calls:
        name, taken = _plain_name(call), {effect.name for effect in effects}
        if plain[name] > 1 and "by" in call.arguments:
            name += f":{call.arguments['by'].title}"
        name = next(each for k in range(len(taken) + 1) if (each := name + (f".{k}" if k else "")) not in taken)
        effects.append(EFFECTS[call.node.value](call, name, design.frozen[call.node.text]))
        if (size := effects[-1].size) > limits.EFFECT_SIZE:
            reason = f"{call.node.text} would have {size:,} elements; the limit is {limits.EFFECT_SIZE:,}."
            raise FormulaError(call.node.position, reason, "too_large")
    return effects


def _plain_name(call: EffectCall) -> str:
    return f"{call.node.value}({call.arguments['x'].title})"
