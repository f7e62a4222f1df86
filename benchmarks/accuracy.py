"""Random small GLMs against importance sampling: how often the approximation misses, and whether it says so.

Usage: make accuracy, or benchmarks/accuracy.py [FIRST_SEED [COUNT]].
"""

import multiprocessing
import sys
import warnings
from collections import Counter

import numpy as np

import reference
from fitting import fit
from posterity_engine.families import FAMILIES

PAIRS = [(family.name, link.name) for family in FAMILIES.values() for link in family.links]
LEAST_ESS = 4000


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


def judge(seed: int) -> tuple[str, bool, float] | None:
    """The model, whether it was flagged, and its worst error over the tolerance. None if the truth is too noisy."""
    warnings.simplefilter("ignore")
    glm = simulate(seed)
    try:
        truth = reference.sample(glm, 15)
    except np.linalg.LinAlgError:
        return None
    if truth.ess < LEAST_ESS:
        return None
    result = fit(**glm.request())
    flagged = not result["diagnostics"]["approximation"]["reliable"]
    miss = max(reference.misses(glm, truth, result).values())
    if 0.7 < miss < 2:  # near the line, on either side, the truth's own noise could decide
        miss = max(reference.misses(glm, reference.sample(glm, 18), result).values())
    return f"{glm.family}, {glm.link}", flagged, miss


def main(first: int = 1000, count: int = 800) -> None:
    with multiprocessing.Pool() as pool:
        outcomes = list(filter(None, pool.map(judge, range(first, first + count), 4)))
    tally = Counter((name, flagged, miss > 1) for name, flagged, miss in outcomes)
    print("| family, link | right | right, flagged | wrong, flagged | wrong, not flagged |\n|---|---|---|---|---|")
    for name in (f"{family}, {link}" for family, link in PAIRS):
        counts = (tally[name, *cell] for cell in ((False, False), (True, False), (True, True), (False, True)))
        print(f"| {name} | {' | '.join(map(str, counts))} |")
    worst = max(miss for _, flagged, miss in outcomes if not flagged)
    print(f"\n{len(outcomes)} of {count} models judged. The worst unflagged error is {worst:.2f} of its tolerance.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
