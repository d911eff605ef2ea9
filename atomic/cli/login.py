"""`atomic login` and `atomic logout`."""

import os
import sys
from pathlib import Path

import click

from atomic.models.catalog import Catalog
from atomic.models.keys import auth_path, is_well_formed, store_key, stored_keys, variable
from atomic.models.providers import built_in
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.settings import Settings
from atomic.values.spelling import did_you_mean


@click.command()
@click.argument("provider", required=False)
def login(provider: str | None) -> None:
    """Keep a provider's API key, in a file that only you can read.

    The key is asked for, or read from standard input.
    """
    known = Catalog(Settings.load(Path.cwd())).providers()
    names = [name for name, each in known.items() if not each.from_project]
    if provider is None:
        if not sys.stdin.isatty():
            raise InvalidInput(f"Name the provider: atomic login {'|'.join(names)}")
        provider = click.prompt("Provider", type=click.Choice(names, case_sensitive=False), err=True)
    name = provider.lower()
    if name not in known:
        raise InvalidInput(f"There is no provider {provider[:12]!r}.{did_you_mean(name, names)}")  # It may be a key.
    if known[name].from_project:
        raise InvalidInput(f"This project chose the URL of {name!r}, so your keys do not go there. See its apiKey.")
    if known[name].api_key and not variable(known[name].api_key):
        raise InvalidInput(f"models.json already holds the key of {name!r}. Change or remove its apiKey there.")
    if sys.stdin.isatty():
        key = click.prompt(f"API key for {name}", hide_input=True, err=True).strip()
    else:
        key = sys.stdin.buffer.read(limits.API_KEY_CHARACTERS + 1).decode("utf-8-sig", "replace").strip()
    if not is_well_formed(key) or len(key) > limits.API_KEY_CHARACTERS:
        raise InvalidInput("A key is one word of ASCII. Nothing was saved.")
    store_key(name, key)
    click.echo(f"Saved the key for {name} in {auth_path()}.")


@click.command()
@click.argument("provider", required=False)
def logout(provider: str | None) -> None:
    """Remove a key that `login` kept."""
    names = list(stored_keys())
    if provider is None and not names:
        raise InvalidInput("No key is saved.")
    if provider is None and len(names) > 1:
        raise InvalidInput(f"Name the provider: atomic logout {'|'.join(names)}")
    name = names[0] if provider is None else provider.lower()
    if name not in names:
        raise InvalidInput(f"No key is saved for {name!r}.{did_you_mean(name, names)}")
    store_key(name, None)
    click.echo(f"Removed the key for {name}.")
    usual = built_in().get(name)
    key_variable = variable(usual.api_key) if usual else None
    if key_variable and os.environ.get(key_variable):
        click.echo(f"{key_variable} is set, and is used from now on.")
