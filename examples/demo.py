"""Starts the service, fits a count model over HTTP, prints the posterior, and stops the service.

seedlings.csv is simulated: negative binomial counts of size 6, with a slope of 0.8 on log(dose) and -0.5 for sand.
"""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url: str, body: bytes | None = None, content_type: str = "application/json") -> dict[str, Any]:
    request = urllib.request.Request(url, body, {"Content-Type": content_type, "Prefer": "wait=60"})
    with _OPENER.open(request) as response:
        return json.load(response)


def fit_example(base: str) -> dict[str, Any]:
    dataset = call(f"{base}/v1/datasets", Path(__file__).with_name("seedlings.csv").read_bytes(), "text/csv")
    request = {
        "data": {"dataset": dataset["id"]},
        "formula": "seedlings ~ log(dose) + soil + offset(log(area))",
        "family": "negative_binomial",
        "priors": {"log(dose)": {"dist": "normal", "mean": 0, "sd": 1}},
        "predict": {"data": {"rows": [{"dose": 10, "soil": "sand", "area": 1}]}},
    }
    return call(f"{base}/v1/jobs", json.dumps(request).encode())["result"]


def show(result: dict[str, Any]) -> None:
    print(f"\n{result['model']['formula']}  ({result['model']['family']}, {result['model']['rows']['fitted']} rows)\n")
    print(f"{'':12}" + "".join(f"{title:>9}" for title in ("mean", "sd", "2.5%", "50%", "97.5%")))
    for name, summary in (result["coefficients"] | result["hyperparameters"]).items():
        values = summary["mean"], summary["sd"], *summary["quantiles"].values()
        print(f"{name:12}" + "".join(f"{value:9.3f}" for value in values))
    low, middle, high = (values[0] for values in result["predictions"]["response"]["quantiles"].values())
    print(f"\nA new plot of sand at dose 10 has {middle:.0f} seedlings (95%: {low:.0f} to {high:.0f}).")
    print(f"elpd_loo {result['criteria']['elpd_loo']:.1f}; fitted in {1000 * result['timing']['total']:.0f} ms.")
    for warning in result["warnings"]:
        print("Warning:", warning["detail"])


def wait_until_ready(base: str, service: subprocess.Popen[bytes]) -> None:
    while service.poll() is None:
        try:
            call(f"{base}/health")
        except OSError:
            time.sleep(0.1)
        else:
            return
    sys.exit("The service did not start.")


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as data_dir:
        command = [
            str(Path(sys.executable).with_name("posterity")),
            "serve",
            "--port",
            str(port),
            "--data-dir",
            data_dir,
        ]
        with subprocess.Popen(command) as service:
            try:
                wait_until_ready(f"http://127.0.0.1:{port}", service)
                show(fit_example(f"http://127.0.0.1:{port}"))
            finally:
                service.terminate()


if __name__ == "__main__":
    main()
