"""Writes a store and its answers for later versions to open: stored_fixture.py NAME. Never rewrite an old one."""

import contextlib
import json
import lzma
import sqlite3
import sys
import tempfile
from pathlib import Path

import numpy as np

from servers import serving

STORED = Path(__file__).parent / "service" / "stored"
NEW_ROWS = {"data": {"columns": {"x": [-1, 0.5], "f": ["b", "a"], "g": ["g1", "unseen"], "t": [3, 14]}}}
MODELS = [
    {"formula": "y ~ x * f + (1 | g)", "family": "poisson", "method": "inla"},
    {"formula": "y ~ x + rw1(t)", "family": "poisson", "method": "inla"},
    {"formula": "y ~ f + s(x, k = 5)", "family": "gaussian", "method": "mcmc", "mcmc": {"draws": 100}},
]


def predict(api, job_id):
    job = api.call("POST", f"/v1/jobs/{job_id}/predictions", NEW_ROWS | {"seed": 1}, Prefer="wait=60").json
    return job["result"]["predictions"]


def table():
    rng = np.random.default_rng(1)
    x = rng.normal(size=36).round(2)
    rows = zip(rng.poisson(np.exp(2 + 0.4 * x)), x, "ab" * 18, rng.integers(0, 5, 36), [*range(12)] * 3, strict=True)
    return "y,x,f,g,t\n" + "".join(f"{y},{x},{f},g{g},{t}\n" for y, x, f, g, t in rows)


def write(name):
    with tempfile.TemporaryDirectory() as directory:
        with serving(directory, workers=1) as api:
            data = {"dataset": api.upload(table())}
            jobs = [api.run({"data": data, "seed": 1, **model}) for model in MODELS]
            answers = [{"job": job, "predictions": predict(api, job["id"])} for job in jobs]
        with contextlib.closing(sqlite3.connect(Path(directory, "posterity.db"))) as store:
            store.execute("VACUUM INTO ?", [f"{directory}/copy.db"])
        (STORED / f"{name}.db.xz").write_bytes(lzma.compress(Path(directory, "copy.db").read_bytes()))
    (STORED / f"{name}.json.xz").write_bytes(lzma.compress(json.dumps(answers).encode()))


if __name__ == "__main__":
    write(sys.argv[1])
