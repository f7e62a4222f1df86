"""The check behind `auto`, on simulated models with long MCMC runs as the truth.

Usage: make accuracy, or benchmarks/accuracy.py [FIRST_SEED [MODELS]]. The check's limits were set on seeds below 7000.
"""

import multiprocessing
import sys
from collections import Counter
from typing import NamedTuple

import grid

import tolerances
from fitting import fit

DRAWS, MORE_DRAWS = 8000, 50_000  # a chain
FORGIVEN_ERRORS = 2.5
COLUMNS = {"right, kept": (True, True), "right, sampled": (True, False), "wrong, sampled": (False, False)}
COLUMNS["wrong, kept"] = (False, True)


class Outcome(NamedTuple):
    seed: int
    kinds: tuple[str, str]
    is_kept: bool
    misses: dict[str, float]
    unreliable_rows: int


def judge(seed: int) -> Outcome | None:
    """None if the truth has not converged."""
    structure, request = grid.simulate(seed)
    found = fit(**request, method="inla")
    is_kept = found["diagnostics"]["approximation"]["reliable"]
    if is_kept:
        found = fit(**request, method="auto")
    for draws in (DRAWS, MORE_DRAWS):
        truth = fit(**request, method="mcmc", mcmc={"draws": draws}, quantiles=tolerances.PROBABILITIES, seed=draws)
        misses = tolerances.misses(found, truth, FORGIVEN_ERRORS)
        # A miss that would count against the check, or the lack of a truth, is settled by a longer run.
        if truth["diagnostics"]["converged"] and not (is_kept and max(misses.values()) > 1):
            break
    if not truth["diagnostics"]["converged"]:
        return None
    kinds = f"{request['family']}, {request['link']}", structure
    return Outcome(seed, kinds, is_kept, misses, found["observations"]["flag"].count("unreliable"))


def main(first: int = 7000, count: int = 400) -> int:
    with multiprocessing.Pool() as pool:
        outcomes = list(filter(None, pool.map(judge, range(first, first + count), 1)))
    tally = Counter(
        (kind, max(each.misses.values()) <= 1, each.is_kept) for each in outcomes for kind in (*each.kinds, "all")
    )
    print(f"| models | {' | '.join(COLUMNS)} |\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for kind in [*(kind for place in (0, 1) for kind in sorted({each.kinds[place] for each in outcomes})), "all"]:
        print(f"| {kind} | {' | '.join(str(tally[kind, *cell]) for cell in COLUMNS.values())} |")
    kept = sorted((each for each in outcomes if each.is_kept), key=lambda each: -max(each.misses.values()))
    needless = tally["all", True, False] / (tally["all", True, False] + tally["all", True, True])
    print(f"\n{len(outcomes)} of {count} judged; {needless:.0%} of the right answers were sampled.")
    print(f"{sum(each.unreliable_rows > 0 for each in kept)} kept answers have unreliable rows. The worst kept:")
    for each in kept[:12]:
        print(each.seed, *each.kinds, {kind: round(miss, 2) for kind, miss in each.misses.items() if miss > 0.5})
    return int(tally["all", False, True] > 0 or needless > 0.2)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
