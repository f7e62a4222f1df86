"""Continuous random paths that start from 0, at rising times. Each is (draws, times)."""

import math
from collections.abc import Callable

import numpy as np

from posterity_engine.compiled.arrays import Floats

Normals = Callable[[int], Floats]  # count -> (draws, count), standard normal


def brownian(times: Floats, normals: Normals) -> Floats:
    return np.cumsum(np.sqrt(np.diff(times, prepend=0)) * normals(len(times)), axis=1)


def integrated_brownian(times: Floats, normals: Normals) -> Floats:
    gaps = np.diff(times, prepend=0)
    turns, wobbles = (np.sqrt(gaps) * normals(len(times)) for _ in range(2))
    return np.cumsum(gaps * (np.cumsum(turns, axis=1) - turns / 2 + wobbles / math.sqrt(12)), axis=1)


def outwards(beyond: Floats, path: Callable[[Floats, Normals], Floats], normals: Normals) -> Floats:
    """One path from each end of a range, at rising distances that are negative before it and positive after."""
    return np.hstack([path(-beyond[beyond < 0][::-1], normals)[:, ::-1], path(beyond[beyond >= 0], normals)])
