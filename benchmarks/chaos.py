"""Runs the same jobs twice on Celery, Redis and PostgreSQL: once in peace, and once while processes are killed.

Usage: make chaos, or benchmarks/chaos.py [JOBS [SEED]]. It fails unless every job ends once, with the same numbers.
"""

import collections
import contextlib
import http.client
import json
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil

from servers import Answer, Api, celery_worker, free_port, postgresql_server, redis_server, serving

SECONDS_BETWEEN_KILLS, SECONDS_DOWN = (0.5, 3.0), (0.0, 2.0)
CLIENTS, PATIENCE_SECONDS = 8, 120


def request_for(number: int) -> dict[str, Any]:
    """Mostly quick fits. One in ten is sampled for long enough that only a Celery worker runs it."""
    generator = np.random.default_rng(number)
    x, group = generator.normal(size=60).round(3), generator.integers(0, 8, 60)
    y = generator.poisson(np.exp(1.5 + 0.4 * x + generator.normal(0, 0.4, 8)[group]))
    formula, family = [("y ~ x", "poisson"), ("y ~ x + (1 | g)", "poisson"), ("y ~ x", "gaussian")][number % 3]
    data = {"columns": {"x": x.tolist(), "g": group.tolist(), "y": y.tolist()}}
    request = {"data": data, "formula": formula, "family": family, "seed": number}
    return request | ({"method": "mcmc", "mcmc": {"draws": 2000, "thin": 10}} if number % 10 == 0 else {})


class Part:
    """A server, with all its processes, that can be killed and started again."""

    def __init__(self, launch: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        self._launch, self._running = launch, contextlib.ExitStack()

    def start(self) -> None:
        self.server = self._running.enter_context(self._launch())

    def kill(self) -> None:
        self._running.close()


@contextlib.contextmanager
def deployment(log: IO[str]) -> Iterator[tuple[Api, dict[str, Part]]]:
    with tempfile.TemporaryDirectory() as root, postgresql_server() as database, contextlib.ExitStack() as stack:
        api, broker_port = Api(free_port()), free_port()
        settings = {"database_url": database, "broker_url": f"redis://127.0.0.1:{broker_port}/0", "log": log}
        settings |= {"workers": 1, "threads": 1}
        parts = {
            "Redis": Part(lambda: redis_server(broker_port)),
            "API": Part(lambda: serving(Path(root, "api"), ready=False, port=api.port, **settings)),
            "pool 1": Part(lambda: celery_worker(Path(root, "1"), **settings)),
            "pool 2": Part(lambda: celery_worker(Path(root, "2"), **settings)),
        }
        for part in parts.values():
            stack.callback(part.kill)
            part.start()
        api.wait_until_ready()
        yield api, parts


def disturb(parts: dict[str, Part], dice: random.Random, done: threading.Event) -> collections.Counter[str]:
    kills: collections.Counter[str] = collections.Counter()
    while not done.wait(dice.uniform(*SECONDS_BETWEEN_KILLS)):
        name = dice.choice([*parts, "one process of a pool"])
        if name in parts:
            parts[name].kill()
            time.sleep(dice.uniform(*SECONDS_DOWN))
            parts[name].start()
        elif victims := [each for pool in ("pool 1", "pool 2") for each in parts[pool].server.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                dice.choice(victims).kill()
        kills[name] += 1
    return kills


def insist(call: Callable[[], Answer], is_final: Callable[[Any], bool] = bool) -> Any:
    """As a client would, through an outage."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, http.client.HTTPException):
            answer = call()
            assert answer.status in (200, 202), answer.content
            if is_final(answer.json):
                return answer.json
        time.sleep(0.1)
    raise TimeoutError("A job was never accepted, or never ended.")


def run_job(api: Api, number: int) -> dict[str, Any]:
    job = insist(lambda: api.call("POST", "/v1/jobs", request_for(number), Idempotency_Key=str(number)))
    return insist(lambda: api.get(f"/v1/jobs/{job['id']}", Prefer="wait=10"), lambda job: job["ended_at"])


def run_all(count: int, dice: random.Random | None) -> list[dict[str, Any]]:
    with tempfile.NamedTemporaryFile("a+") as log, deployment(log) as (api, parts):
        done, started = threading.Event(), time.perf_counter()
        with ThreadPoolExecutor(CLIENTS + 1) as threads:
            kills = dice and threads.submit(disturb, parts, dice, done)
            try:
                jobs = list(threads.map(lambda number: run_job(api, number), range(count)))
            finally:
                done.set()
        print(f"{count} jobs in {time.perf_counter() - started:.0f} s; kills: {kills and dict(kills.result())}")
        print(f"  attempts: {dict(sorted(collections.Counter(job['attempts'] for job in jobs).items()))}", flush=True)
        stored, page = {}, {"next": "/v1/jobs"}
        while page["next"]:
            page = api.get(page["next"]).json
            stored |= {job["id"]: job["ended_at"] for job in page["jobs"]}
        lines = [json.loads(line) for line in Path(log.name).read_text().splitlines() if '"Job succeeded"' in line]
    assert stored == {job["id"]: job["ended_at"] for job in jobs}, "A job was stored twice, or its ending changed."
    assert max(collections.Counter(line["job_id"] for line in lines).values()) == 1, "A job succeeded twice."
    assert not (failed := [job["error"] for job in jobs if job["status"] != "succeeded"]), failed
    return jobs


def numbers(job: dict[str, Any]) -> str:
    return json.dumps(job["result"] | {"timing": None}).replace(job["id"], "")


def main(count: int = 1000, seed: int = 1) -> None:
    calm, disturbed = run_all(count, None), run_all(count, random.Random(seed))
    differing = [number for number in range(count) if numbers(calm[number]) != numbers(disturbed[number])]
    assert not differing, f"These jobs' numbers differ: {differing}"
    print("Every job ended once, with the numbers of the undisturbed run.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
