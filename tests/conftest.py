import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the `posterity` command sets it, before NumPy loads
os.environ["NUMBA_NRT_STATS"] = "1"

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(2024)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("POSTERITY_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skips are not allowed: {report.longrepr[2]}"
    return report
