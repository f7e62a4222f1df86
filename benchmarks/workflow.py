"""Times each step of the workflow over HTTP, on simulated data.

Usage: make bench, or benchmarks/workflow.py [time_predictions | time_steps].
"""

import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from speed import as_csv, observe, seconds, shown

from servers import Api, serving

FIXED = "y ~ x0 + x1 + x2 + f"
MODELS = [
    *(
        (family, FIXED, "auto")
        for family in ("gaussian", "poisson", "binomial", "negative_binomial", "gamma", "ordinal")
    ),
    ("gaussian", f"{FIXED} + (x0 | g)", "auto"),
    ("poisson", f"{FIXED} + (1 | g)", "auto"),
    ("binomial", "y ~ s(x0) + f", "auto"),
    ("gaussian", FIXED, "mcmc"),
    ("poisson", f"{FIXED} + (1 | g)", "mcmc"),
]
STEPS: dict[str, dict[str, Any]] = {
    "predictions": {"grid": {"along": "x0", "by": "f"}},
    "quantities": {"quantities": {"ratio": "exp(f[b])", "steep": "x0 > 0.2"}},
    "contrasts": {"of": "f"},
    "exceedance": {"threshold": 1},
    "totals": {"by": "f"},
    "checks": {"by": "f"},
    "replicates": {},
    "log_likelihoods": {},
    "cross_validation": {"by": "g"},
    "drop_terms": {},
    "sensitivity": {},
    "update": {"likelihood": "ml"},
}


def simulate(family: str, rows: int, groups: int = 30) -> pa.Table:
    generator = np.random.default_rng(rows)
    x, f, g = generator.normal(size=(3, rows)).round(4), generator.integers(0, 3, rows), np.arange(rows) % groups
    eta = (
        [0.3, -0.2, 0.1] @ x
        + 0.2 * f
        + generator.normal(0, 0.4, groups)[g]
        + generator.normal(0, 0.2, groups)[g] * x[0]
    )
    columns = {f"x{j}": column for j, column in enumerate(x)}
    return pa.table({"y": observe(generator, family, eta), **columns, "f": np.array(list("abc"))[f], "g": g})


def post(api: Api, path: str, body: dict[str, Any]) -> dict[str, Any]:
    job = api.call("POST", path, body, Prefer="wait=110").json
    assert job.get("status", "succeeded") == "succeeded", job
    return job


def time_predictions(api: Api) -> None:
    print("\n| fit of 600 rows | method | 100 rows | a million rows |\n|---|---|---|---|")
    new = simulate("gaussian", 1_000_000).drop_columns("y")
    few, many = {"data": {"columns": new[:100].to_pydict()}}, {"data": {"dataset": api.upload(as_csv(new))}}
    for family, formula, method in MODELS:
        data = {"columns": simulate(family, 600).to_pydict()}
        job = post(api, "/v1/jobs", {"data": data, "formula": formula, "family": family, "method": method})
        path = f"/v1/jobs/{job['id']}/predictions"
        cells = (shown(seconds(partial(post, api, path, body), runs)) for body, runs in ((few, 21), (many, 1)))
        name = f"{family}, `{formula.replace(FIXED, '...')}`".replace("|", "\\|")
        print(f"| {name} | {job['result']['method']} | {' | '.join(cells)} |", flush=True)


def time_steps(api: Api) -> None:
    print("\n| step | 300 rows, 20 groups | 100,000 rows, 2,000 groups |\n|---|---|---|")
    sizes = []
    for rows, groups, runs in ((300, 20, 5), (100_000, 2000, 1)):
        data = {"dataset": api.upload(as_csv(simulate("poisson", rows, groups)))}
        request = {"data": data, "formula": f"{FIXED} + (1 | g)", "family": "poisson"}
        ids = [post(api, "/v1/jobs", request | other)["id"] for other in ({}, {"formula": FIXED})]
        calls = {"fit": ("/v1/jobs", request), "exploration": ("/v1/explorations", {"data": data, "formula": FIXED})}
        calls |= {kind: (f"/v1/jobs/{ids[0]}/{kind}", body) for kind, body in STEPS.items()}
        calls["comparison"] = "/v1/comparisons", {"jobs": ids}
        calls["averaged predictions"] = "/v1/predictions", {"jobs": ids, "data": data}
        sizes.append((calls, runs))
    for name in sizes[0][0]:
        cells = (shown(seconds(partial(post, api, *calls[name]), runs)) for calls, runs in sizes)
        print(f"| {name.replace('update', 'fit with `ml`')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, serving(scratch, workers=1) as service:
        for part in (time_predictions, time_steps):
            if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
                part(service)
