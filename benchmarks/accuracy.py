"""Random small models against importance sampling: how often the approximation misses, and whether it says so.

Usage: make accuracy, or benchmarks/accuracy.py [FIRST_SEED [GLMS [MIXED_MODELS]]].
"""

import multiprocessing
import sys
import warnings
from collections import Counter

import numpy as np

import mixed_reference
import reference
from fitting import fit
from posterity_engine.families import FAMILIES

PAIRS = [(family.name, link.name) for family in FAMILIES.values() for link in family.links]


def simulate(seed: int) -> reference.Glm:
    """10 to 120 rows and up to 6 slopes, often with few events, a skewed covariate or a vague prior."""
    generator = np.random.default_rng(seed)
    family, link = PAIRS[seed % len(PAIRS)]
    rows = int(generator.choice([10, 16, 25, 40, 70, 120]))
    effect = generator.choice([0.3, 0.7, 1.3]) / (1 if family == "binomial" else 1.6)
    return reference.simulate(
        generator,
        family,
        link,
        rows,
        slopes=generator.normal(0, effect, generator.integers(1, min(6, rows // 4) + 1)),
        intercept=1.5 if family == "gaussian" else generator.choice([-1.5, 0, 1.5]),
        parameter=generator.choice([0.5, 1.5] if family == "gaussian" else [0.7, 2, 6]),
        trials=int(generator.choice([1, 1, 1, 5])),
        covariate=generator.choice(["normal", "normal", "skewed", "binary"]),
        prior_sd=float(generator.choice([2.5, 5, 30])),
    )


def simulate_mixed(seed: int) -> reference.Glm:
    """One group intercept: 4 to 30 groups of 1 to 8 rows, with an sd from nearly 0 to 2."""
    generator, family = np.random.default_rng(seed), list(FAMILIES)[seed % len(FAMILIES)]
    groups = int(generator.choice([4, 8, 15, 30]))
    rows = int(
        generator.choice(
            [1, 2, 4] if family in ("poisson", "binomial") and groups == 30 else [2, 4, 8][: 1 + 40 // groups]
        )
    )
    return mixed_reference.simulate(
        generator, family, groups, rows, generator.choice([0.05, 0.5, 1, 2]), generator.choice([-1, 1])
    )


def judge(case: tuple[bool, int]) -> tuple[str, bool, float] | None:
    """The model, whether it was flagged, and its worst error over the tolerance. None if the truth is too noisy."""
    warnings.simplefilter("ignore")
    is_mixed, seed = case
    model, misses = (simulate_mixed(seed), mixed_reference.misses) if is_mixed else (simulate(seed), reference.misses)
    log2_draws = 12 if is_mixed else 15
    try:
        truth = reference.sample(model, log2_draws)
    except np.linalg.LinAlgError:
        return None
    if truth.ess < 2**log2_draws / 8:
        return None
    result = fit(**model.request())
    miss = max(misses(model, truth, result).values())
    if 0.7 < miss < 2:  # near the line, on either side, the truth's own noise could decide
        miss = max(misses(model, reference.sample(model, log2_draws + 3), result).values())
    name = f"{model.family}, {'with groups' if is_mixed else model.link}"
    return name, not result["diagnostics"]["approximation"]["reliable"], miss


def main(first: int = 1000, glms: int = 400, mixed: int = 30) -> None:
    cases = [(is_mixed, first + k) for is_mixed, count in ((False, glms), (True, mixed)) for k in range(count)]
    with multiprocessing.Pool() as pool:
        outcomes = list(filter(None, pool.map(judge, cases, 2)))
    tally = Counter((name, flagged, miss > 1) for name, flagged, miss in outcomes)
    print("| model | right | right, flagged | wrong, flagged | wrong, not flagged |\n|---|---|---|---|---|")
    for name in dict.fromkeys(name for name, _, _ in outcomes):
        counts = (tally[name, *cell] for cell in ((False, False), (True, False), (True, True), (False, True)))
        print(f"| {name} | {' | '.join(map(str, counts))} |")
    worst = max(miss for _, flagged, miss in outcomes if not flagged)
    print(
        f"\n{len(outcomes)} of {len(cases)} models judged. The worst unflagged error is {worst:.2f} of its tolerance."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
