"""The `posterity` command. Each subcommand imports what it needs, so that --help is instant."""

import gc
import logging
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from posterity_worker.settings import Settings

log = logging.getLogger(__name__)

_SETTINGS: dict[str, tuple[Any, str]] = {
    "data_dir": (click.Path(file_okay=False, path_type=Path), "Where the SQLite store lives."),
    "database_url": (str, "A PostgreSQL URL, in place of SQLite."),
    "broker_url": (str, "A Redis URL. With it, `posterity worker` processes run the jobs."),
    "workers": (click.IntRange(min=1), "Jobs that run at once."),
    "threads": (click.IntRange(min=1), "Threads that one job may use."),
    "job_seconds": (click.FloatRange(min=0, min_open=True), "The longest that a job may run."),
    "job_megabytes": (click.IntRange(min=1), "The most memory that a worker may hold."),
    "upload_megabytes": (click.IntRange(min=1), "The largest request body."),
}


def _with_settings(command: Callable[..., None]) -> Callable[..., None]:
    defaults = Settings()
    for name, (kind, purpose) in reversed(_SETTINGS.items()):
        command = click.option(
            f"--{name.replace('_', '-')}",
            type=kind,
            default=getattr(defaults, name),
            envvar=f"POSTERITY_{name.upper()}",
            show_default=True,
            show_envvar=True,
            help=purpose,
        )(command)
    return command


@click.group()
@click.version_option(package_name="posterity")
def main() -> None:
    """Posterity fits Bayesian models over HTTP."""
    # Read when NumPy is first imported. The engine runs its own threads, and BLAS's would change the last digits.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", VECLIB_MAXIMUM_THREADS="1")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("posterity_service", "posterity_worker"):
        logging.getLogger(package).setLevel(logging.INFO)


@main.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8000, envvar="POSTERITY_PORT", show_default=True)
@_with_settings
def serve(port: int, **settings: Any) -> None:
    """Serve the API on 127.0.0.1, with its own workers unless there is a broker."""
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=2048)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}") from None
    from posterity_service import server

    server.serve(Settings(**settings), listener)


@main.command()
@_with_settings
def worker(**options: Any) -> None:
    """Run jobs under Celery, from the same store and broker as the API."""
    settings = Settings(**options)
    if not settings.broker_url:
        raise click.UsageError("Set POSTERITY_BROKER_URL or --broker-url. Without a broker, `serve` runs the jobs.")
    from posterity_engine.warm_up import warm_up
    from posterity_worker.celery_pool import run_celery_worker
    from posterity_worker.store import Store

    Store(settings, will_fork=True).database.migrate()
    warm_up(log.info)
    gc.freeze()
    log.info("Running jobs with %d workers.", settings.workers)
    run_celery_worker(settings)


@main.command("compile")
def compile_command() -> None:
    """Compile the kernels now, so that the first start need not."""
    from posterity_engine.warm_up import compile_kernels

    compile_kernels(click.echo)


@main.command()
def openapi() -> None:
    """Print the API's OpenAPI description."""
    from posterity_service.app import openapi_yaml

    click.echo(openapi_yaml(), nl=False)
