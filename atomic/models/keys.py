"""Providers' keys: where they are found, and where they may go."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from atomic.models.providers import Provider
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import from_json
from atomic.values.secrets import PROVIDER_KEY_VARIABLES, remember_key
from atomic.values.settings import agent_dir, read_config, write_config


@attrs.frozen
class _Stored:
    key: str = attrs.field(repr=False)


def auth_path() -> Path:
    return agent_dir() / "auth.json"


def stored_keys() -> dict[str, str]:
    try:
        entries = from_json(read_config(auth_path()), dict[str, _Stored])
    except InvalidConfig:
        raise
    except InvalidInput:  # Its message would quote the key.
        raise InvalidConfig(f'{auth_path()} must look like {{"anthropic": {{"key": "..."}}}}.') from None
    return {name: entry.key for name, entry in entries.items()}


def store_key(provider: str, key: str | None) -> None:
    """Keeps a key in the owner-only `auth.json`. `None` removes it."""
    import filelock

    agent_dir().mkdir(0o700, parents=True, exist_ok=True)
    with filelock.FileLock(agent_dir() / ".auth.lock"):
        entries = read_config(auth_path()) | {provider: key and {"key": key}}
        write_config(auth_path(), {name: entry for name, entry in entries.items() if entry})


def is_well_formed(key: str) -> bool:
    return bool(re.fullmatch(r"[!-~]+", key))


def variable(value: str | None) -> str | None:
    """The name in `$NAME` or `${NAME}`."""
    found = re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", value or "")
    return (found[1] or found[2]) if found else None


def how_to_log_in(provider: Provider) -> str:
    name = variable(provider.api_key)
    if provider.from_project:
        return f"The project chose its URL, so your own keys are not sent there. Set {name or 'its apiKey'} for it"
    if provider.api_key and not name:
        return f"Correct the apiKey of {provider.name!r} in models.json"
    return f"Run `atomic login {provider.name}`" + (f" or set {name}" if name else "")


def _expand(value: str | None) -> str:
    name = variable(value)
    return (os.environ.get(name, "") if name else value or "").strip()


@attrs.define(repr=False)
class Keys:
    """Looks a key up whenever it is needed, so a login takes effect in a process that is already running."""

    given: Mapping[str, str]
    users_providers: Sequence[Provider] = ()

    def of(self, provider: Provider) -> str | None:
        if provider.from_project:
            key = self._value(provider, provider.api_key)
        else:
            written = None if variable(provider.api_key) else provider.api_key
            found = self.given.get(provider.name) or written or stored_keys().get(provider.name)
            key = (found or _expand(provider.api_key)).strip()
        remember_key(key)
        return key or None

    def suffice_for(self, provider: Provider) -> bool:
        return not provider.api_key or self.of(provider) is not None

    def headers(self, provider: Provider) -> dict[str, str]:
        """The provider's own headers, with their variables filled in."""
        return {name: value for name, text in provider.headers.items() if (value := self._value(provider, text))}

    def remember(self) -> None:
        """Keeps even the keys that are not in use out of transcripts."""
        for key in self._users_keys():
            remember_key(key)

    def _value(self, provider: Provider, text: str | None) -> str:
        value = _expand(text)
        if not variable(text):
            return value
        remember_key(value)
        return "" if provider.from_project and value in self._users_keys() else value

    def _users_keys(self) -> Iterator[str]:
        yield from (key.strip() for key in (*self.given.values(), *stored_keys().values()))
        yield from (_expand(f"${name}") for name in PROVIDER_KEY_VARIABLES)
        for provider in self.users_providers:
            yield _expand(provider.api_key)
            yield from (_expand(text) for text in provider.headers.values() if variable(text))
