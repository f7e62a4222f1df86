"""Formulas made from other formulas: R's update(), and each one with a term fewer."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from posterity_engine.formula.design import Design
from posterity_engine.formula.groups import GroupTerm
from posterity_engine.formula.hierarchy import atoms_of
from posterity_engine.formula.syntax import Node, parse
from posterity_engine.formula.terms import Terms, members


@dataclass(frozen=True)
class _Part:
    text: str
    atoms: Counter[str]  # a part is marginal to another whose atoms include its own


def spelt_out(design: Design) -> str:
    return f"{design.response.text} ~ {_right_side(design)}"


def substituted(formula: str, old: Design, keeps_nesting: bool) -> str:
    """A dot on either side stands for that side of the old formula. Unless it is kept, (1 | a/b) is two terms."""
    formula = "." * formula.lstrip().startswith("~") + formula
    sides = zip(parse(formula), (old.response.text, f"({_right_side(old, keeps_nesting)})"), strict=True)
    dots = [(name.position, text) for side, text in sides for name in side.names() if name.value == "."]
    for position, text in sorted(dots, reverse=True):
        formula = formula[:position] + text + formula[position + 1 :]
    return formula


def with_one_term_fewer(design: Design) -> Iterator[tuple[str, str]]:
    """Each term that no other contains, and the formula without it. A group term loses its slopes first."""
    terms, fixed = design.terms, _fixed_parts(design.terms)
    holders = [part.atoms for part in fixed] + [
        part.atoms for group in design.groups for part in _fixed_parts(group.terms)
    ]
    holders += [Counter(name.text for node in call.data for name in node.names()) for call in design.calls]
    groups, calls = [_group_text(group, group.terms) for group in design.groups], [node.text for node in terms.effects]
    pieces = [*(part.text for part in fixed), *groups, *calls]
    changes: list[tuple[str, int, str | None]] = [
        (part.text, k, None) for k, part in enumerate(fixed) if not _is_marginal(k, part, holders)
    ]
    for k, group in enumerate(design.groups, len(fixed)):
        slopes = _fixed_parts(group.terms)
        if len(slopes) + group.terms.has_intercept == 1:
            changes.append((pieces[k], k, None))
            continue
        for j, slope in enumerate(slopes):
            if not _is_marginal(j, slope, [each.atoms for each in slopes]):
                rest = replace(group.terms, terms=group.terms.terms[:j] + group.terms.terms[j + 1 :])
                changes.append((f"{slope.text} in {pieces[k]}", k, _group_text(group, rest)))
    changes += [(text, k, None) for k, text in enumerate(calls, len(fixed) + len(groups))]
    for name, k, left in changes:
        kept = [*pieces[:k], *[left or ""] * bool(left), *pieces[k + 1 :], *(node.text for node in terms.offsets)]
        is_empty = len(fixed) == (k < len(fixed))
        yield name, f"{design.response.text} ~ {_sum(kept, terms.has_intercept or is_empty)}"


def _is_marginal(place: int, part: _Part, holders: list[Counter[str]]) -> bool:
    return any(part.atoms <= atoms for k, atoms in enumerate(holders) if k != place)


def _fixed_parts(terms: Terms) -> list[_Part]:
    def part(nodes: list[Node]) -> _Part:
        atoms = (atom.text for node in nodes for atom in atoms_of(node) if atom.kind != "number")
        return _Part(":".join(node.text for node in nodes), Counter(atoms))

    return [part([terms.variables[index] for index in members(term)]) for term in terms.terms]


def _group_text(group: GroupTerm, terms: Terms) -> str:
    bar, by = "|" if group.is_correlated else "||", ":".join(node.text for node in group.by)
    return f"({_sum([part.text for part in _fixed_parts(terms)], terms.has_intercept)} {bar} {by})"


def _right_side(design: Design, keeps_nesting: bool = True) -> str:
    terms, groups = design.terms, [f"({bar.text})" for bar in design.terms.bars]
    groups = groups if keeps_nesting else [_group_text(group, group.terms) for group in design.groups]
    pieces = [
        *(part.text for part in _fixed_parts(terms)),
        *groups,
        *(node.text for node in terms.effects + terms.offsets),
    ]
    return _sum(pieces, terms.has_intercept)


def _sum(pieces: list[str], has_intercept: bool) -> str:
    return " + ".join(pieces or ["1"] if has_intercept else ["0", *pieces])
