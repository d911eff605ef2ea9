"""The hosts that an agent may reach, as `network=` and the setting `sandbox.network` list them."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias
from urllib.parse import urlsplit

import attrs
import msgspec

from atomic.sandbox.addresses import addresses_of, is_public
from atomic.sandbox.policy import Refused
from atomic.sandbox.presets import PRESETS
from atomic.values.errors import InvalidInput
from atomic.values.secrets import hide_keys
from atomic.values.spelling import did_you_mean

Network: TypeAlias = bool | Sequence[str]
"""Every host, none, or a list of hosts and presets."""

LOCALHOST = "localhost"
_LOOPBACK_ADDRESSES = ["127.0.0.1", "::1"]
_NAME = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*"
_ENTRY = rf"(?P<host>(?:\*\.)?{_NAME}\.?|\[[0-9a-f:.]+\])(?::(?P<port>\d{{1,5}}))?"
_LONGEST_NAME = 253
_PORTS = range(1, 2**16)
_USUAL_PORTS = {"http": 80, "https": 443}


class HostRefused(Refused):
    """An agent tried to reach a host that its list does not allow. The message names the entry that would allow it."""

    def __init__(self, host: str, port: int, why: str, preset: str | None = None) -> None:
        entry = _entry_for(hide_keys(host), port)
        super().__init__(
            f'The sandbox refused {entry}, because {why}. The user can add "{preset or entry}" to the '
            "setting sandbox.network, or to the stage's network option if it has one.",
            subject=entry,
        )


def _entry_for(host: str, port: int) -> str:
    """Return the entry that allows a host and port. It is plain ASCII, whatever the agent asked for."""
    name = re.sub(r"[^\w.:\[\]-]", "?", host[:_LONGEST_NAME], flags=re.ASCII)
    if ":" in name:
        name = f"[{name}]"
    if port in _USUAL_PORTS.values() and not is_localhost(host):
        return name
    return f"{name}:{port}"


def _canonical(host: str) -> str:
    """Return the one spelling of a host by which entries and requests are compared."""
    name = host.lower().removesuffix(".").strip("[]")
    with contextlib.suppress(ValueError):
        name = str(ipaddress.ip_address(name))
    return LOCALHOST if name in _LOOPBACK_ADDRESSES else name


def is_localhost(host: str) -> bool:
    """Return whether a host is one of the usual names for the machine's own loopback."""
    return _canonical(host) == LOCALHOST


class _Rule(msgspec.Struct, frozen=True):
    host: str
    """A name, an address, or `*.` and a domain."""
    port: int | None
    public_only: bool
    """Whether the user did not name this very host, so that whoever controls its name must not lead it inwards."""

    def matches(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if self.host.startswith("*."):
            return host.endswith(self.host[1:]) and bool(re.fullmatch(_NAME, host))
        return host == self.host


def _rule_of(entry: str, option: str) -> _Rule:
    """Return the rule for an entry that is no preset. Raises `InvalidInput`, which names the option."""
    found = re.fullmatch(_ENTRY, entry.lower(), re.ASCII)
    if not found or int(found["port"] or 1) not in _PORTS:
        raise InvalidInput(
            f"{option}: {hide_keys(entry)!r} is not a host. Write one as api.example.com, *.example.com or "
            f"localhost:8080, with no scheme or path, or name a preset: {', '.join(PRESETS)}."
        )
    host = _canonical(found["host"])
    if not found["port"]:
        if host == LOCALHOST:
            raise InvalidInput(f"{option}: {entry} needs a port, as in localhost:8080.")
        if not re.search(r"[.:]", found["host"]):
            raise InvalidInput(
                f"{option}: there is no preset {entry!r}.{did_you_mean(entry, PRESETS)} The presets are "
                f"{', '.join(PRESETS)}. For a host of that name, add its port, as in {entry}:443."
            )
    return _Rule(host, int(found["port"]) if found["port"] else None, public_only=host.startswith("*."))


def check_network(network: Network | None, option: str) -> None:
    """Raise `InvalidInput`, which names the option, if a list has an entry that is neither a host nor a preset."""
    if isinstance(network, Sequence):
        for entry in network:
            if entry not in PRESETS:
                _rule_of(entry, option)


def host_and_port(url: str) -> tuple[str, int] | None:
    """Return where an http or https URL leads, or None if it is no such URL."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.scheme in _USUAL_PORTS:
            return parts.hostname, parts.port or _USUAL_PORTS[parts.scheme]
    return None


@attrs.frozen
class AllowList:
    """An allow-list decides by name and port where a connection may go. An empty one allows nothing."""

    entries: Sequence[str] = ()
    """The hosts and presets as the user wrote them."""
    _rules: Sequence[_Rule] = ()

    @classmethod
    def of(cls, entries: Iterable[str]) -> "AllowList":
        """Return the list of these hosts and presets. It reads the user's package managers' settings for mirrors."""
        written = list(dict.fromkeys(entries))
        rules = []
        mirrors = []
        for entry in written:
            if preset := PRESETS.get(entry):
                rules += [_Rule(host, None, public_only=True) for host in preset.hosts]
                mirrors += preset.mirrors()
            else:
                rules.append(_rule_of(entry, "network"))
        return cls(written, rules).adding(urls=mirrors)

    def adding(self, *, hosts: Iterable[str] = (), urls: Iterable[str] = ()) -> "AllowList":
        """Return a list that also allows these public hosts, and the servers of URLs that the user configured."""
        rules = [msgspec.structs.replace(_rule_of(host, "hosts"), public_only=True) for host in hosts]
        for host, port in filter(None, map(host_and_port, urls)):
            rules.append(_Rule(_canonical(host), port, public_only=False))
        return AllowList(self.entries, [*self._rules, *rules])

    @property
    def local_ports(self) -> list[int]:
        """Return the listed ports of the machine's own loopback."""
        return sorted({rule.port for rule in self._rules if rule.host == LOCALHOST and rule.port})

    def check(self, host: str, port: int) -> None:
        """Raise `HostRefused` unless the host is listed. Nothing is looked up."""
        self._matching_rules(host, port)

    async def addresses(self, host: str, port: int) -> list[str]:
        """Return the addresses at which a host may be reached. Raises `HostRefused`, or `OSError` if it is not found.

        An unlisted name is never looked up, since the lookup itself could carry a secret out.
        """
        rules = self._matching_rules(host, port)
        if is_localhost(host):
            return _LOOPBACK_ADDRESSES
        found = await addresses_of(host)
        if not all(rule.public_only for rule in rules):
            return found
        if public := [address for address in found if is_public(address)]:
            return public
        raise HostRefused(host, port, "it leads to a private address, for which it must be listed by its own name")

    def _matching_rules(self, host: str, port: int) -> list[_Rule]:
        name = _canonical(host)
        if rules := [rule for rule in self._rules if rule.matches(name, port)]:
            return rules
        preset = next((key for key, each in PRESETS.items() if name in each.hosts), None)
        raise HostRefused(host, port, "it is not on the network's allow-list", preset)
