"""Times whole jobs over HTTP against `posterity serve`, on simulated data.

Usage: make bench, or benchmarks/speed.py [time_fits ...] for some parts.
"""

import io
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

import reference
from posterity_engine.families import FAMILIES
from servers import Api, serving
from structured_reference import lattice_edges

SHAPES = [(100, 3), (10_000, 10), (1_000_000, 10), (20_000, 200)]
MIXED = [
    ("(1 | g)", "poisson", 200, [20]),
    ("(1 | g) + (1 | h)", "gaussian", 200, [20, 8]),
    ("(1 | g)", "poisson", 200_000, [20_000]),
    ("(1 | g)", "poisson", 2_000_000, [200_000]),
    ("(x0 + x1 | g)", "gaussian", 100_000, [5000]),
    ("(1 | g) + (1 | h)", "gaussian", 100_000, [4000, 1000]),
    ("(1 | g) + (1 | h)", "binomial", 100_000, [1000, 300]),
]
STRUCTURED = [
    ("s(z)", "gaussian", 200),
    ("s(z)", "binomial", 1_000_000),
    ("rw2(t)", "poisson", 400),
    ("ar1(t)", "poisson", 100),
    ("rw1(t)", "poisson", 100_000),
    ("bym2(t, graph = map)", "poisson", 100),
    ("bym2(t, graph = map)", "poisson", 100_489),
]
SAMPLED = [
    ("", "gamma", 50, [], {}),
    ("", "poisson", 200, [], {"*": {"dist": "laplace", "location": 0, "scale": 0.1}}),
    ("", "binomial", 20_000, [], {}),
    ("(x0 + x1 | g)", "gaussian", 300, [25], {}),
    ("(1 | g) + (1 | h)", "poisson", 300, [40, 8], {}),
    ("(1 | g)", "binomial", 2000, [500], {}),
    ("(1 | g)", "poisson", 20_000, [2000], {}),
]


def observe(generator: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    link = FAMILIES[family].links[0].name
    return reference.observe(generator, family, link, eta + (link == "log"))


def simulate(family: str, rows: int, slopes: int) -> pa.Table:
    generator = np.random.default_rng(rows)
    x = generator.normal(size=(slopes, rows)).round(4)
    eta = generator.normal(0, 0.7 / np.sqrt(slopes), slopes) @ x
    return pa.table({"y": observe(generator, family, eta), **{f"x{j}": column for j, column in enumerate(x)}})


def as_csv(table: pa.Table) -> str:
    file = io.BytesIO()
    pyarrow.csv.write_csv(table, file)
    return file.getvalue().decode()


def seconds(work: Callable[[], Any], runs: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(runs))


def shown(taken: float) -> str:
    return f"{1000 * taken:.0f} ms" if taken < 0.2 else f"{taken:.2f} s"


def run(api: Api, request: dict[str, Any]) -> dict[str, Any]:
    job = api.call("POST", "/v1/jobs", request, Prefer="wait=110").json
    assert job["status"] == "succeeded", job
    return job


def time_fit(api: Api, request: dict[str, Any], runs: int) -> str:
    """With the worker's peak resident memory, and a note if `auto` sampled."""
    worker = max(api.process.children(), key=lambda child: child.pid)
    peak, finished = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.02):
            peak = max(peak, worker.memory_info().rss)

    threading.Thread(target=watch).start()
    methods = set()
    taken = seconds(lambda: methods.add(run(api, request)["result"]["method"]), runs)
    finished.set()
    return shown(taken) + f", {peak / 2**20:.0f} MB" * (taken > 0.2) + " (sampled)" * ("mcmc" in methods)


def time_fits(directory: Path) -> None:
    print("| family | " + " | ".join(f"{rows:,} by {slopes}" for rows, slopes in SHAPES) + " |")
    print("|---" * (len(SHAPES) + 1) + "|")
    for family in FAMILIES:
        cells = []
        for rows, slopes in SHAPES:
            with tempfile.TemporaryDirectory(dir=directory) as data_dir, serving(data_dir, workers=1) as api:
                table = simulate(family, rows, slopes)
                data = {"columns": table.to_pydict()} if rows < 1000 else {"dataset": api.upload(as_csv(table))}
                request = {"data": data, "formula": "y ~ .", "family": family}
                cells.append(time_fit(api, request, 1 if rows > 10_000 else 9))
        print(f"| {family} | {' | '.join(cells)} |", flush=True)


def mixed_request(api: Api, terms: str, family: str, rows: int, levels: list[int]) -> dict[str, Any]:
    generator = np.random.default_rng(rows)
    x, columns = generator.normal(size=(2, rows)).round(4), {}
    eta = 0.3 * x[0] - 0.2 * x[1]
    for name, count in zip("gh", levels, strict=False):
        columns[name] = generator.integers(0, count, rows)
        eta += generator.normal(0, 0.5, count)[columns[name]]
    if "x0 + x1 |" in terms:
        eta += (generator.normal(0, 0.3, (2, levels[0]))[:, columns["g"]] * x).sum(axis=0)
    table = pa.table({"y": observe(generator, family, eta), "x0": x[0], "x1": x[1], **columns})
    formula = " + ".join(filter(None, ["y ~ x0 + x1", terms]))
    return {"data": {"dataset": api.upload(as_csv(table))}, "formula": formula, "family": family}


def time_mixed_models(directory: Path) -> None:
    print("\n| model | rows | groups | time |\n|---|---|---|---|")
    for terms, family, rows, levels in MIXED:
        with tempfile.TemporaryDirectory(dir=directory) as data_dir, serving(data_dir, workers=1) as api:
            taken = time_fit(api, mixed_request(api, terms, family, rows, levels), 3 if rows > 10_000 else 15)
        name = terms.replace("|", "\\|")
        print(f"| {family}, `{name}` | {rows:,} | {' and '.join(f'{n:,}' for n in levels)} | {taken} |", flush=True)


def time_structured_effects(directory: Path) -> None:
    print("\n| model | rows | time |\n|---|---|---|")
    for term, family, rows in STRUCTURED:
        generator, t, side = np.random.default_rng(rows), np.arange(rows), int(np.sqrt(rows))
        z, is_map = generator.gamma(4, 1, rows).round(4), "graph" in term
        shape = (
            np.sin(z) if "z" in term else np.sin(t / side) * np.cos(t % side / 5) if is_map else np.sin(9 * t / rows)
        )
        eta = 0.7 * shape + generator.normal(1 * (family == "poisson"), 0.2, rows)
        table = pa.table({"y": observe(generator, family, eta), "z": z, "t": t})
        with tempfile.TemporaryDirectory(dir=directory) as data_dir, serving(data_dir, workers=1) as api:
            request = {"data": {"dataset": api.upload(as_csv(table))}, "formula": f"y ~ {term}", "family": family}
            request |= {"graphs": {"map": {"edges": lattice_edges(side, side)}}} if is_map else {}
            taken = time_fit(api, request, 1 if rows > 10_000 else 9)
        print(f"| {family}, `{term}` | {rows:,} | {taken} |", flush=True)


def time_sampling(directory: Path) -> None:
    print("\n| model | rows | groups | main move | time | effective draws a second |\n|---|---|---|---|---|---|")
    with serving(directory / "sampling") as api:
        for terms, family, rows, levels, priors in SAMPLED:
            request = mixed_request(api, terms, family, rows, levels)
            request |= {"priors": priors, "method": "mcmc", "mcmc": {"min_ess": 4000}}
            runs = []
            for seed in range(3):
                started = time.perf_counter()
                found = api.call("POST", "/v1/jobs", request | {"seed": seed}, Prefer="wait=110").json
                runs.append((time.perf_counter() - started, found["result"]["diagnostics"]))
            taken, diagnostics = sorted(runs, key=lambda each: each[0])[1]
            assert diagnostics["converged"]
            name = f"`{terms}`".replace("|", "\\|") if terms else "laplace priors" if priors else "no groups"
            cells = f"{rows:,}", " and ".join(f"{n:,}" for n in levels), diagnostics["sampler"], f"{taken:.2f} s"
            print(
                f"| {family}, {name} | {' | '.join(cells)} | {diagnostics['min_ess_bulk'] / taken:,.0f} |", flush=True
            )


def time_transfers(directory: Path) -> None:
    table = simulate("poisson", 1_000_000, 10)
    text, model = as_csv(table), {"formula": "y ~ .", "family": "poisson"}
    with serving(directory / "transfers") as api:
        dataset, small = {"dataset": api.upload(text)}, {"columns": table[:1000].to_pydict()}
        href = run(api, {**model, "data": dataset})["result"]["observations"]["href"]
        inline = {**model, "data": {"columns": table[:100_000].to_pydict()}}
        steps: dict[str, Callable[[], Any]] = {
            f"upload a CSV of a million rows ({len(text) / 2**20:.0f} MB)": lambda: api.upload(text),
            "fit 100,000 rows sent as inline JSON": lambda: run(api, inline),
            "fit 1,000 rows and predict a million": lambda: run(
                api, {**model, "data": small, "predict": {"data": dataset}}
            ),
            "read a page of 10,000 observations": lambda: api.get(f"{href}?offset=500000").json,
            "download a million observations as Parquet": lambda: api.get(f"{href}?format=parquet"),
            "download a million observations as CSV": lambda: api.get(f"{href}?format=csv"),
        }
        print("\n| step (poisson, 10 slopes) | time |\n|---|---|")
        for name, work in steps.items():
            print(f"| {name} | {seconds(work, 3):.2f} s |", flush=True)

    def start() -> None:
        with serving(directory / "transfers"):
            pass

    print(f"| start the service, kernels compiled | {seconds(start, 3):.2f} s |")


PARTS = [time_fits, time_mixed_models, time_structured_effects, time_sampling, time_transfers]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in PARTS:
            if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
                part(Path(scratch))
