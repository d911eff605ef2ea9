"""Providers' keys: where they are found, and where they may go."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from atomic.models.providers import OTHER_KEY_VARIABLES, Provider
from atomic.values.errors import InvalidConfig, InvalidInput
from atomic.values.records import from_json
from atomic.values.secrets import PROVIDER_KEY_VARIABLES, remember_key
from atomic.values.settings import agent_dir, read_config, write_config

if TYPE_CHECKING:
    from atomic.models.key_commands import KeyCommand


@attrs.frozen
class _AuthEntry:
    key: str = attrs.field(repr=False)


def auth_path() -> Path:
    """Return the path of the file in which `atomic login` keeps keys."""
    return agent_dir() / "auth.json"


def stored_keys() -> dict[str, str]:
    """Return the keys in `auth.json`, by provider."""
    try:
        entries = from_json(read_config(auth_path()), dict[str, _AuthEntry])
    except InvalidConfig:
        raise
    except InvalidInput:  # Its message would quote the key.
        raise InvalidConfig(f'{auth_path()} must look like {{"anthropic": {{"key": "..."}}}}.') from None
    return {name: entry.key for name, entry in entries.items()}


def store_key(provider: str, key: str | None) -> None:
    """Keep a provider's key in `auth.json`, which only its owner can read. `None` removes the key."""
    import filelock

    agent_dir().mkdir(0o700, parents=True, exist_ok=True)
    with filelock.FileLock(agent_dir() / ".auth.lock"):
        entries = read_config(auth_path())
        entries[provider] = {"key": key} if key else None
        write_config(auth_path(), {name: entry for name, entry in entries.items() if entry})


def is_well_formed(key: str) -> bool:
    """Return whether a key is printable ASCII without spaces, as every provider's is."""
    return bool(re.fullmatch(r"[!-~]+", key))


def variable(value: str | None) -> str | None:
    """Return the name in `$NAME` or `${NAME}`, or `None` if the value has another form."""
    found = re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", value or "")
    return (found[1] or found[2]) if found else None


def how_to_log_in(provider: Provider) -> str:
    """Return a sentence, without its full stop, that says how to give a provider a key."""
    name = variable(provider.api_key)
    if provider.from_project:
        return f"The project chose its URL, so your own keys are not sent there. Set {name or 'its apiKey'} for it"
    if provider.key_command:
        return f"See that the apiKey command of {provider.name!r} in models.json prints a valid key"
    if provider.api_key and not name:
        return f"Correct the apiKey of {provider.name!r} in models.json"
    if name:
        return f"Run `atomic login {provider.name}` or set {name}"
    return f"Run `atomic login {provider.name}`"


def _expand(value: str | None) -> str:
    """Return the value of the variable that a text names, or else the text."""
    if name := variable(value):
        return os.environ.get(name, "").strip()
    return (value or "").strip()


@attrs.define(repr=False)
class ApiKeys:
    """Looks a key up whenever it is needed, so a login takes effect in a process that is already running."""

    given: Mapping[str, str]
    """The host program's keys, by provider."""
    users_providers: Sequence[Provider] = ()
    """The providers before any project changed them. Their keys never go to a URL that a project chose."""
    _commands: "dict[str, KeyCommand]" = attrs.field(factory=dict, init=False)

    async def for_request(self, provider: Provider) -> str | None:
        """Return the key to send to a provider, if it has one. Raises `RequestFailed` if its command gives none."""
        command = self._command_of(provider)
        if command is None:
            return self.of(provider)
        return await command.key(provider.api_key_lifetime_ms / 1000)

    def renew(self, provider: Provider, refused: str | None) -> bool:
        """Give up a key that a provider has refused, and return whether a command can print another."""
        command = self._command_of(provider)
        if command and refused:
            command.forget(refused)
        return command is not None

    def _command_of(self, provider: Provider) -> "KeyCommand | None":
        command = provider.key_command
        if command is None or (self.given.get(provider.name) and not provider.from_project):
            return None
        if command not in self._commands:
            from atomic.models.key_commands import KeyCommand  # It loads the wire formats, which a listing never needs.

            self._commands[command] = KeyCommand(command)
        return self._commands[command]

    def of(self, provider: Provider) -> str | None:
        """Return a provider's key, if it has one that no command must print."""
        if provider.key_command:
            key = "" if provider.from_project else self.given.get(provider.name, "").strip()
        elif provider.from_project:
            key = self._value(provider, provider.api_key)
        else:
            written = None if variable(provider.api_key) else provider.api_key
            found = self.given.get(provider.name) or written or stored_keys().get(provider.name)
            key = (found or _expand(provider.api_key)).strip()
        remember_key(key)
        return key or None

    def suffice_for(self, provider: Provider) -> bool:
        """Return whether a provider has a key, or needs none."""
        return not provider.api_key or bool(provider.key_command) or self.of(provider) is not None

    def headers(self, provider: Provider) -> dict[str, str]:
        """Return the provider's own headers, with their variables filled in. An empty one is left out."""
        filled_in = {name: self._value(provider, text) for name, text in provider.headers.items()}
        return {name: value for name, value in filled_in.items() if value}

    def remember_all(self) -> None:
        """Keep all of the user's keys out of transcripts, even those that are not in use."""
        for key in self._users_keys():
            remember_key(key)

    def _value(self, provider: Provider, text: str | None) -> str:
        """Return what to send for a key or a header. A project cannot get a user's key by naming its variable."""
        value = _expand(text)
        if not variable(text):
            return value
        remember_key(value)
        return "" if provider.from_project and value in self._users_keys() else value

    def _users_keys(self) -> Iterator[str]:
        yield from (key.strip() for key in (*self.given.values(), *stored_keys().values()))
        yield from (_expand(f"${name}") for name in (*PROVIDER_KEY_VARIABLES, *OTHER_KEY_VARIABLES))
        for provider in self.users_providers:
            if not provider.key_command:
                yield _expand(provider.api_key)
            yield from (_expand(text) for text in provider.headers.values() if variable(text))
