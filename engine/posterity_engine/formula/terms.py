"""The algebra of a formula's right side (Wilkinson and Rogers), with R's order of terms and choice of coding."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from posterity_engine import limits
from posterity_engine.errors import Notice, listed
from posterity_engine.formula.evaluate import check_function
from posterity_engine.formula.syntax import FormulaError, Node, name_node

Term = int  # a set of variables: bit k stands for variables[k]

_MOST_PRODUCTS = 1_000_000


@dataclass
class Terms:
    variables: list[Node] = field(default_factory=list)  # in order of first appearance
    terms: list[Term] = field(default_factory=list)  # by degree, then as written
    offsets: list[Node] = field(default_factory=list)
    bars: list[Node] = field(default_factory=list)  # group terms, as written
    effects: list[Node] = field(default_factory=list)  # calls such as rw1(t)
    has_intercept: bool = True
    notices: list[Notice] = field(default_factory=list)

    def used_variables(self) -> list[int]:
        return sorted({variable for term in self.terms for variable in members(term)})

    def coding(self, factors: set[int]) -> list[dict[int, bool]]:
        """For each term, whether each of its variables drops its reference level.

        A factor does so when the rest of its term lies within an earlier one. With no intercept, the first factor
        keeps every level.
        """
        codings = []
        needs_intercept = not self.has_intercept
        for position, term in enumerate(self.terms):
            coding = {}
            for variable in members(term):
                rest, is_factor = term & ~(1 << variable), variable in factors
                is_covered = is_factor and (not rest or any(not rest & ~seen for seen in self.terms[:position]))
                coding[variable] = is_covered and not needs_intercept
                needs_intercept &= not is_factor
            codings.append(coding)
        return codings


def members(term: Term) -> list[int]:
    variables = []
    while term:
        variables.append((term & -term).bit_length() - 1)
        term &= term - 1
    return variables


def expand(right: Node, dot_columns: list[str], effects: Collection[str] = ()) -> Terms:
    """`dot_columns` are those that `.` stands for, and `effects` the functions that make an effect."""
    expander = _Expander(dot_columns, effects)
    expander.result.terms = sorted(expander.terms_of(right, True), key=int.bit_count)
    return expander.result


class _Expander:
    def __init__(self, dot_columns: list[str], effects: Collection[str]) -> None:
        self.dot_columns = dot_columns
        self.effects = effects
        self.result = Terms()
        self._bits: dict[str, Term] = {}
        self._products = 0

    def terms_of(self, node: Node, sign: bool | None) -> list[Term]:
        """`sign` says whether the node is added or removed. It is None inside an interaction."""
        if node.kind == "bracketed":
            return self.terms_of(node.children[0], sign)
        if node.kind == "unary" and node.value != "!":
            terms = self.terms_of(node.children[0], _signed(sign, node.value))
            return terms if node.value == "+" else []
        if node.kind == "chain":
            return self._chain(node, sign)
        if node.kind == "number" and node.value in (0, 1) and sign is not None:
            self.result.has_intercept = sign == bool(node.value)
            return []
        if node.is_call("offset"):
            if sign is None or len(node.children) != 1:
                raise FormulaError(node.position, "offset() takes one argument, and can only be added to the terms.")
            return _change(self.result.offsets, node, sign)
        if node.kind == "call" and node.value in self.effects:
            if sign is None:
                reason = f"{node.value}() can only be added to the terms. For one a level, give it `by = factor`."
                raise FormulaError(node.position, reason)
            return _change(self.result.effects, node, sign)
        if node.kind == "call":
            check_function(node, self.effects)
        if node.kind == "name" and node.value == ".":
            return self._distinct((self._variable(name_node(name, node.position)) for name in self.dot_columns), node)
        if node.kind in ("name", "call"):
            return [self._variable(node)]
        raise FormulaError(node.position, f"{node.text} is not a term. Arithmetic goes inside I(), as in I(2 * x).")

    def _variable(self, node: Node) -> Term:
        if node.text not in self._bits:
            self._bits[node.text] = 1 << len(self._bits)
            self.result.variables.append(node)
        return self._bits[node.text]

    def _chain(self, node: Node, sign: bool | None) -> list[Term]:
        if node.value[0] in ("|", "||"):
            if sign is None:
                raise FormulaError(node.position, "A group term such as (1 | g) can only be added to the terms.")
            return _change(self.result.bars, node, sign)
        if node.value[0] == "^":
            return self._power(node)
        is_sum = node.value[0] in ("+", "-")
        terms = self.terms_of(node.children[0], sign if is_sum else None)
        for operator, operand in zip(node.value, node.children[1:], strict=True):
            others = self.terms_of(operand, _signed(sign, operator) if is_sum else None)
            terms = self._distinct(self._combine(terms, operator, others, operand), operand)
        return terms

    def _combine(self, left: list[Term], operator: str, right: list[Term], at: Node) -> list[Term]:
        match operator:
            case "+":
                return left + right
            case "-":
                removed = set(right)
                return [term for term in left if term not in removed]
            case ":":
                return self._cross(left, right, at)
            case "*":
                return left + right + self._cross(left, right, at)
            case "/":
                return left + self._cross([_union(left)], right, at)
            case "%in%":
                return self._cross(left, [_union(right)], at)
        raise FormulaError(at.position, f"{operator} does not join terms. It goes inside I(), as in I(x > 0).")

    def _power(self, node: Node) -> list[Term]:
        base, exponent = node.children
        if exponent.kind != "number" or exponent.value < 1 or exponent.value % 1 != 0:
            raise FormulaError(exponent.position, "Terms can be raised only to a whole power. Did you mean I(x^p)?")
        terms = factors = self.terms_of(base, None)
        if len(factors) == 1:
            detail = f"In a formula {node.text} means {base.text}. For the power, write I({node.text})."
            self.result.notices.append(Notice(code="power_ignored", detail=detail))
        for _ in range(min(int(exponent.value), len(factors)) - 1):
            terms = self._distinct(self._cross(factors, terms, node), node)
        return terms

    def _cross(self, left: list[Term], right: list[Term], at: Node) -> list[Term]:
        self._products += len(left) * len(right)
        if self._products > _MOST_PRODUCTS:
            raise _too_many(at)
        return [a | b for a in left for b in right]

    def _distinct(self, terms: Iterable[Term], at: Node) -> list[Term]:
        distinct = list(dict.fromkeys(terms))
        if len(distinct) > limits.COEFFICIENTS:
            raise _too_many(at)
        return distinct


def _change(nodes: list[Node], node: Node, is_added: bool) -> list[Term]:
    """Adds or removes one that stands apart from the fixed terms, and so gives none of those."""
    same = [each for each in nodes if _spelling(each) == _spelling(node)]
    if is_added:
        nodes += [node] * (not same)
    elif same:
        nodes.remove(same[0])
    else:
        spelt = f" There is {listed([each.text for each in nodes], 5)}." if nodes else ""
        raise FormulaError(node.position, f"{node.text} has not been added, so it cannot be removed.{spelt}")
    return []


def _spelling(node: Node) -> str:
    """(1 + x | g) is (x | g)."""
    return node.text.removeprefix("1 + ")


def _signed(sign: bool | None, operator: str) -> bool | None:
    return sign if sign is None or operator == "+" else not sign


def _union(terms: list[Term]) -> Term:
    union = 0
    for term in terms:
        union |= term
    return union


def _too_many(at: Node) -> FormulaError:
    return FormulaError(at.position, f"The formula expands to more than {limits.COEFFICIENTS:,} terms.", "too_large")
