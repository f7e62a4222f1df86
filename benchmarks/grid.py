"""Simulated models that straddle the limits of the approximation. A seed fixes one."""

from typing import Any

import numpy as np

import reference
from posterity_engine.families import FAMILIES

# Binary data are where the approximation is weakest, so they come up most.
PAIRS = [*((family.name, link.name) for family in FAMILIES.values() for link in family.links), ("binomial", "logit")]
STRUCTURES = ["none", "intercept", "none", "intercept", "slope", "none", "intercept", "crossed"]
_VAGUE = {"dist": "normal", "mean": 0, "sd": 10}


def simulate(seed: int) -> dict[str, Any]:
    """The arguments of `fitting.fit`."""
    generator = np.random.default_rng(seed)
    (family, link), structure = PAIRS[seed % len(PAIRS)], STRUCTURES[seed % len(STRUCTURES)]
    is_binomial, pick = family == "binomial", generator.choice
    groups, size = pick([4, 8, 15, 40, 100]), pick([1, 2, 4, 8, 20])
    if structure == "slope" or family in ("gaussian", "gamma", "negative_binomial"):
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
    truth = reference.distribution(family, reference.INVERSE_LINKS[link](eta), parameter, trials)
    columns["y"] = truth.rvs(random_state=generator).astype(float)
    if FAMILIES[family].is_discrete and generator.random() < 0.12:  # separation: a level with only zeros
        columns["s"] = 1.0 * (columns["y"] == 0) * (generator.random(rows) < 0.3)
        request["formula"] += " + s" * bool(0 < columns["s"].mean() < 1)
    if is_binomial:
        columns["n"], request["trials"] = np.full(rows, trials), "n"
    request["priors"] = {"*": _VAGUE, "Intercept": _VAGUE} if generator.random() < 0.35 else {}
    return {"columns": columns, **request}
