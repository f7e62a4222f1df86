"""Real processes for the tests: the service, its Celery workers, Redis and PostgreSQL, each on a port of its own."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest

POSTERITY = str(Path(sys.executable).with_name("posterity"))
SMALL = {
    "data": {"columns": {"x": [1, 2, 3, 4, 5, 6], "y": [2, 3, 6, 7, 12, 20]}},
    "formula": "y ~ x",
    "family": "poisson",
}
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Answer:
    status: int
    headers: dict
    content: bytes

    @property
    def json(self):
        return json.loads(self.content, parse_constant=pytest.fail)


class Api:
    def __init__(self, port, key=None):
        self.port, self.url, self.key = port, f"http://127.0.0.1:{port}", key

    def call(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers = {"Authorization": f"Bearer {self.key}", **headers} if self.key else headers
        if isinstance(body, dict | list):
            body, headers = json.dumps(body).encode(), {"Content-Type": "application/json", **headers}
        try:
            response = _OPENER.open(urllib.request.Request(self.url + path, body, headers, method=method), timeout=120)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Answer(response.status, response.headers, response.read())

    def get(self, path, **headers):
        return self.call("GET", path, **headers)

    def submit(self, request):
        answer = self.call("POST", "/v1/jobs", request)
        assert answer.status == 202, answer.content
        return answer.json["id"]

    def job(self, job_id, wait=0):
        return self.get(f"/v1/jobs/{job_id}", Prefer=f"wait={wait}").json

    def run(self, request):
        return self.job(self.submit(request), wait=90)

    def upload(self, text):
        answer = self.call("POST", "/v1/datasets", text.encode(), Content_Type="text/csv")
        assert answer.status == 201, answer.content
        return answer.json["id"]

    def wait_until_ready(self):
        eventually(lambda: is_listening(self.port) and self.get("/health").status == 200, 240)

    def slow_request(self):
        """A fit of a few seconds."""
        rng = np.random.default_rng(1)
        columns = {"f": rng.integers(0, 150, 30_000).tolist(), "y": rng.negative_binomial(2, 0.3, 30_000).tolist()}
        return {"data": {"columns": columns}, "formula": "y ~ factor(f)", "family": "negative_binomial", "seed": 1}

    def endless_request(self):
        return SMALL | {"method": "mcmc", "mcmc": {"draws": 10**4, "thin": 10**4}}

    def start_slow_job(self, request=None):
        job_id = self.submit(request or self.slow_request())
        eventually(lambda: self.job(job_id)["stage"])
        return job_id


@contextlib.contextmanager
def process(*command, **options):
    """Ends it and all that it started."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("POSTERITY_") or "CACHE" in name
    }
    started = psutil.Popen(list(map(str, command)), env=environment | options.pop("env", {}), **options)
    try:
        yield started
    finally:
        kill_tree(started)


def kill_tree(parent):
    with contextlib.suppress(psutil.NoSuchProcess):
        for each in [parent, *parent.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
    parent.wait()


@contextlib.contextmanager
def serving(data_dir, ready=True, port=None, log=None, **settings):
    api = Api(port or free_port())
    with process(
        POSTERITY, "serve", "--port", api.port, "--data-dir", data_dir, env=_variables(settings), stderr=log
    ) as api.process:
        api.wait_until_ready() if ready else eventually(lambda: is_listening(api.port))
        yield api


def celery_worker(data_dir, log=None, **settings):
    return process(POSTERITY, "worker", "--data-dir", data_dir, env=_variables(settings), stderr=log)


def command(*arguments, **settings):
    return subprocess.run(
        [POSTERITY, *map(str, arguments)],
        env=os.environ | _variables(settings),
        capture_output=True,
        text=True,
        check=False,
    )


def _variables(settings):
    return {f"POSTERITY_{name.upper()}": str(value) for name, value in settings.items()}


@contextlib.contextmanager
def redis_server(port):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with process("redis-server", "--port", port, "--bind", "127.0.0.1", "--save", "", stdout=subprocess.DEVNULL):
        eventually(lambda: is_listening(port))
        yield f"redis://127.0.0.1:{port}/0"


class Postgresql:
    """A cluster that can be killed and started again."""

    def __init__(self, directory):
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not initdb:
            pytest.skip("PostgreSQL is not installed")
        self._programs, self.port, self._directory = Path(initdb).resolve().parent, free_port(), Path(directory)
        self.url, self._options = f"postgresql://tests@127.0.0.1:{self.port}/postgres", {"cwd": directory}
        self._options |= {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(directory, "nobody")
            self._options["user"] = "nobody"
        subprocess.run(
            [initdb, "-D", "store", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync"],
            check=True,
            **self._options,
        )

    @contextlib.contextmanager
    def running(self):
        (self._directory / "store" / "postmaster.pid").unlink(missing_ok=True)
        with process(
            self._programs / "postgres", "-D", "store", "-p", self.port, "-h", "127.0.0.1", "-k", "", **self._options
        ):
            ready = [
                self._programs / "pg_isready",
                "-q",
                "-h",
                "127.0.0.1",
                "-p",
                str(self.port),
                "-U",
                "tests",
                "-d",
                "postgres",
            ]
            eventually(lambda: subprocess.run(ready, check=False).returncode == 0)
            yield self.url


@contextlib.contextmanager
def postgresql_cluster():
    with tempfile.TemporaryDirectory() as directory:
        yield Postgresql(directory)


@contextlib.contextmanager
def postgresql_server():
    with postgresql_cluster() as cluster, cluster.running() as url:
        yield url
