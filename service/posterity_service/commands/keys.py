"""`posterity keys`."""

from datetime import UTC, datetime
from typing import Any

import click

from posterity_service.commands.options import STORE_SETTINGS, open_store, with_settings
from posterity_worker.settings import Settings


@click.group()
def keys() -> None:
    """Manage API keys. Once there is one, every caller needs one, and sees only its own jobs and datasets."""


@keys.command()
@click.argument("name")
@click.option("--adopt", is_flag=True, help="Give it what was stored before there were keys.")
@click.option("--metrics", is_flag=True, help="Let it read /metrics.")
@with_settings(*STORE_SETTINGS)
def create(name: str, adopt: bool, metrics: bool, **options: Any) -> None:
    """Print a new key. It cannot be shown again."""
    stored = open_store(Settings(**options)).keys
    if name in (key.name for key in stored.all()):
        raise click.ClickException(f"There is a key named {name} already. `posterity keys rotate` replaces it.")
    click.echo(stored.create(name, metrics, adopt))


@keys.command("list")
@with_settings(*STORE_SETTINGS)
def index(**options: Any) -> None:
    """List each key's account, as the logs have it, its date and its name."""
    for key in open_store(Settings(**options)).keys.all():
        notes = " (metrics)" * key.reads_metrics + " (revoked)" * (key.digest is None)
        click.echo(f"{key.id}  {datetime.fromtimestamp(key.created_at, UTC):%Y-%m-%d}  {key.name}{notes}")


@keys.command()
@click.argument("name")
@with_settings(*STORE_SETTINGS)
def rotate(name: str, **options: Any) -> None:
    """Print a new key to the same jobs and datasets. The old one stops working."""
    if not (key := open_store(Settings(**options)).keys.rotate(name)):
        raise _unknown(name)
    click.echo(key)


@keys.command()
@click.argument("name")
@with_settings(*STORE_SETTINGS)
def revoke(name: str, **options: Any) -> None:
    """Stop a key from working. Its jobs and datasets stay."""
    if not open_store(Settings(**options)).keys.revoke(name):
        raise _unknown(name)


def _unknown(name: str) -> click.ClickException:
    return click.ClickException(f"There is no key named {name}. See `posterity keys list`.")
