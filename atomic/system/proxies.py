"""Reads which proxy the user's environment names for a host."""

import contextlib
import ipaddress
import urllib.request
from typing import NamedTuple

_NEVER_PROXIED = ("localhost", "127.0.0.0/8", "0.0.0.0", "::1")
"""A proxy cannot reach this machine's own servers."""


class NamedProxy(NamedTuple):
    """A proxy's URL, which is unchecked and may hold a password, and the variable that gives it."""

    variable: str
    url: str


def proxy_for(scheme: str, host: str, port: int) -> NamedProxy | None:
    """Return the proxy for a host, whose name is in ASCII, or `None` if it is reached directly.

    Neither httpx2 nor the standard library reads all of `NO_PROXY`. The first does not match `host:443` to
    `https://host`, nor `.domain` to the domain itself, and the second knows no ranges of addresses.
    """
    variables = urllib.request.getproxies()
    key = scheme if variables.get(scheme) else "all"
    url = variables.get(key)
    exceptions = [*_NEVER_PROXIED, *variables.get("no", "").replace(",", " ").split()]
    if not url or any(_covers(entry, host.strip("[]").removesuffix("."), port) for entry in exceptions):
        return None
    return NamedProxy(f"{key.upper()}_PROXY", url if "://" in url else f"http://{url}")


def _covers(entry: str, host: str, port: int) -> bool:
    """Return whether one entry of `NO_PROXY` covers a host and port."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    # The standard library matches names and ports. It knows no scheme, and no `*.` before a domain.
    name = entry.rpartition("://")[2].removeprefix("*.").removesuffix(".")
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return bool(urllib.request.proxy_bypass_environment(address, {"no": name}))  # type: ignore[attr-defined]
