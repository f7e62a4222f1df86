"""Test statistics of many data sets at once, for each group of their rows."""

import re

import numpy as np

from posterity_engine.compiled.arrays import Floats, Indices
from posterity_engine.sampler.diagnostics import sorted_quantiles

DISPERSION = "dispersion"
NAMES = ("mean", "sd", "min", "max", "median", "zeros", DISPERSION)
QUANTILE = re.compile(r"q(0\.\d{1,6})")


def statistics(names: list[str], y: Floats, pearson: Floats, starts: Indices) -> Floats:
    """(names, data sets, groups). `y` and its squared Pearson residuals are (data sets, rows), with groups in turn."""
    counts = np.diff(starts, append=y.shape[1])

    def mean_of(values: Floats) -> Floats:
        return np.add.reduceat(values, starts, axis=1, dtype=float) / counts

    def sd() -> Floats:
        return np.sqrt(mean_of(np.square(y - np.repeat(mean_of(y), counts, axis=1))) * counts / (counts - 1))

    plain = {
        "mean": lambda: mean_of(y),
        "sd": sd,
        "min": lambda: np.minimum.reduceat(y, starts, axis=1),
        "max": lambda: np.maximum.reduceat(y, starts, axis=1),
        "zeros": lambda: mean_of(y == 0),
        DISPERSION: lambda: mean_of(pearson),
    }
    with np.errstate(all="ignore"):
        found = {name: plain[name]() for name in names if name in plain}
        if ranked := {name: 0.5 if name == "median" else float(name[1:]) for name in names if name not in plain}:
            quantiles = np.empty((len(y), len(starts), len(ranked)))
            for count in np.unique(counts):  # groups of one size are sorted together
                cells = y[:, starts[counts == count, None] + np.arange(count)] if len(starts) > 1 else y[:, None]
                quantiles[:, counts == count] = sorted_quantiles(np.sort(cells), list(ranked.values()))
            found |= zip(ranked, np.moveaxis(quantiles, 2, 0), strict=True)
    return np.array(np.broadcast_arrays(*(found[name] for name in names)))


def chance_above(replicated: Floats, observed: Floats, axis: int) -> Floats:
    """Ties count half, so that a statistic that cannot vary is never extreme."""
    with np.errstate(all="ignore"):
        difference = replicated - observed
        is_tied = np.abs(difference) <= 1e-12 * np.abs(observed)
        return np.where(is_tied, 0.5, 0.5 + 0.5 * np.sign(difference)).mean(axis=axis)
