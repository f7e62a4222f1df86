"""Simulated models that straddle the limits of the approximation. A seed fixes one."""

from typing import Any

import numpy as np

import reference
import structured_reference
from posterity_engine.families import FAMILIES

# Binary data are where the approximation is weakest, so they come up most.
_COMMON = "gaussian", "gamma", "poisson", "negative_binomial", "binomial"
PAIRS = [*((name, link.name) for name in _COMMON for link in FAMILIES[name].links), ("binomial", "logit")]
OTHER_PAIRS = [(name, link.name) for name, family in FAMILIES.items() if name not in _COMMON for link in family.links]
EFFECTS = ["rw1", "rw2", "rw2, cyclic", "ar1", "s", "s, by", "besag", "bym2", "bym2 + rw1"]
STRUCTURES = ["none", "intercept", "none", "intercept", "slope", "none", "intercept", "crossed"]
_VAGUE = {"dist": "normal", "mean": 0, "sd": 10}


def simulate(seed: int) -> tuple[str, dict[str, Any]]:
    """A name for its structure, and the arguments of `fitting.fit`."""
    return (_with_effects if seed % 5 > 2 else _with_groups)(seed)


def _with_groups(seed: int) -> tuple[str, dict[str, Any]]:
    generator = np.random.default_rng(seed)
    (family, link), structure = PAIRS[seed % len(PAIRS)], STRUCTURES[seed % len(STRUCTURES)]
    family, link = OTHER_PAIRS[seed // 15 % len(OTHER_PAIRS)] if seed % 5 == 2 else (family, link)
    is_binomial, pick = family == "binomial", generator.choice
    groups, size = pick([4, 8, 15, 40, 100]), pick([1, 2, 4, 8, 20])
    if structure == "slope" or FAMILIES[family].parameters:
        size = max(size, 4 if structure == "slope" else 2)  # else the effects and the noise are one thing
    size = min(size, 600 // groups)
    rows = int(pick([12, 20, 35, 60, 120, 300]) if structure == "none" else groups * size)
    slopes = generator.normal(0, pick([0.3, 0.7, 1.3]) / (1 if is_binomial else 1.8), generator.integers(1, 6))
    slopes = slopes[: max(rows // 6, 1)]
    x = generator.normal(size=(len(slopes), rows))
    x[0] = {"normal": x[0], "skewed": np.exp(0.7 * x[0]) - 1, "binary": 1.0 * (x[0] > 0.7)}[
        pick(["normal", "normal", "skewed", "binary"])
    ]
    x[0, :2] = 0.0, 1.0
    columns: dict[str, Any] = {f"x{k}": column for k, column in enumerate(x)}
    terms, sd = list(columns), pick([0.05, 0.3, 0.6, 1.0, 2.0 if is_binomial else 1.3])
    eta = slopes @ x + (1.5 if family == "gaussian" else pick([-2.5, -1, 0, 0.5] if is_binomial else [-1.5, 0, 1, 2.5]))
    if structure != "none":
        g = columns["g"] = np.append(range(groups), generator.integers(0, groups, rows - groups))
        eta += generator.normal(0, sd, groups)[g]
        terms.append(f"({terms[-1]} | g)" if structure == "slope" else "(1 | g)")
    if structure == "slope":
        eta += generator.normal(0, sd / 2, groups)[g] * x[-1]
    if structure == "crossed":
        h = columns["h"] = np.resize(range(pick([3, 6, 12])), rows)
        eta += generator.normal(0, pick([0.1, 0.6]), 12)[h]
        terms.append("(1 | h)")
    request: dict[str, Any] = {"family": family, "link": link, "formula": f"y ~ {' + '.join(terms)}"}
    trials = int(pick([1, 1, 1, 5, 30])) if is_binomial else 1
    parameter = pick([0.5, 1.5] if family == "gaussian" else [0.7, 2, 6])
    if family in _COMMON:
        truth = reference.distribution(family, reference.INVERSE_LINKS[link](eta), parameter, trials)
        columns["y"] = truth.rvs(random_state=generator).astype(float)
    else:
        columns["y"] = reference.observe(generator, family, link, eta)
    request |= _censored(generator, family, columns)
    if FAMILIES[family].is_discrete and generator.random() < 0.12:  # separation: a level with only zeros
        columns["s"] = 1.0 * (columns["y"] == 0) * (generator.random(rows) < 0.3)
        request["formula"] += " + s" * bool(0 < columns["s"].mean() < 1)
    if is_binomial:
        columns["n"], request["trials"] = np.full(rows, trials), "n"
    request["priors"] = {"*": _VAGUE, "Intercept": _VAGUE} if generator.random() < 0.35 else {}
    if family == "ordinal":
        request |= {"factors": {"y": [1, 2, 3, 4]}, "priors": {}}
    return f"groups: {structure}", {"columns": columns, **request}


def _censored(generator: np.random.Generator, family: str, columns: dict[str, Any]) -> dict[str, Any]:
    if not FAMILIES[family].censoring or generator.random() > (0.2 if family in _COMMON else 0.7):
        return {}
    y = columns["y"]
    limit = np.quantile(y, generator.uniform(generator.choice([0.1, 0.6]), 1, len(y)))
    columns["y"], columns["c"] = np.minimum(y, limit), 1 * (y > limit)
    return {"censored": "c"}


def _with_effects(seed: int) -> tuple[str, dict[str, Any]]:
    generator = np.random.default_rng(seed)
    pick, kind = generator.choice, EFFECTS[seed % len(EFFECTS)]
    family, link = pick([*PAIRS, *OTHER_PAIRS, *[("poisson", "log")] * 5, *[("binomial", "logit")] * 2]).tolist()
    side, size = pick([4, 6, 9]), pick([1, 2, 4] if family in ("poisson", "binomial") else [2, 4])
    t, rows = np.repeat(range(side**2), size), side**2 * size
    columns = {"t": t, "x": generator.normal(size=rows), "z": generator.gamma(4, 1, rows), "g": np.arange(rows) % 2}
    columns["month"], edges = generator.integers(0, 8, rows), structured_reference.lattice_edges(side, side)
    term = {
        "rw2, cyclic": "rw2(t, cyclic = true)",
        "s": "s(z)",
        "s, by": "s(z, by = g)",
        "besag": "besag(t, graph = map)",
        "bym2": "bym2(t, graph = map)",
        "bym2 + rw1": "bym2(t, graph = map) + rw1(month)",
    }.get(kind, f"{kind}(t)")
    if "graph" in term:
        shape = structured_reference.draw(generator, structured_reference.besag(side**2, edges, t))
        shape += 0.5 * np.sin(columns["month"]) * ("month" in term)
    elif kind in ("rw1", "ar1"):
        shape = structured_reference.draw(generator, structured_reference.ar1(pick([0.5, 0.9]), t))
    else:
        shape = 1.4 * np.sin(columns["z"] + columns["g"] * ("by" in term) if kind[0] == "s" else 6.28 * t / side**2)
    level = 1.5 if family == "gaussian" else pick([-1.5, 0] if family in ("binomial", "beta") else [-1, 0.5, 2])
    eta, trials = level + 0.3 * columns["x"] + pick([0.1, 0.5, 1.0]) * shape, int(pick([1, 1, 5, 30]))
    columns |= {"y": reference.observe(generator, family, link, eta, trials), "n": np.full(rows, trials)}
    request = {"family": family, "link": link, "formula": f"y ~ x + {term}", "graphs": {"map": {"edges": edges}}}
    request |= {"binomial": {"trials": "n"}, "ordinal": {"factors": {"y": [1, 2, 3, 4]}}}.get(family, {})
    return kind, {"columns": columns, **request, **_censored(generator, family, columns)}
