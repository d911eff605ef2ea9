"""Which proxy the environment names for a URL."""

import importlib.util
import ipaddress
import ssl
import urllib.request
from collections.abc import Callable

import httpcore2
import httpx2

from atomic.models.protocol import ModelFailed

_LOCAL = ("localhost", "127.0.0.1", "::1")


def proxy_for(target: httpx2.URL, tls: Callable[[], ssl.SSLContext]) -> httpcore2.Proxy | None:
    if target.host in _LOCAL:  # A proxy cannot reach this machine's own servers.
        return None
    named = urllib.request.getproxies()
    scheme = target.scheme if named.get(target.scheme) else "all"
    if not (url := named.get(scheme)) or any(_covers(each.strip(), target) for each in named.get("no", "").split(",")):
        return None
    try:
        proxy = httpx2.Proxy(url if "://" in url else f"http://{url}")
    except (ValueError, httpx2.InvalidURL):  # Its message could quote the password.
        raise ModelFailed(f"{scheme.upper()}_PROXY must be a URL such as http://proxy.example.com:3128.") from None
    if proxy.url.scheme.startswith("socks") and not importlib.util.find_spec("socksio"):
        raise ModelFailed(f"{scheme.upper()}_PROXY names a SOCKS proxy. To use it: pip install socksio")
    return httpcore2.Proxy(str(proxy.url), proxy.raw_auth, ssl_context=tls() if proxy.url.scheme == "https" else None)


def _covers(entry: str, target: httpx2.URL) -> bool:
    """An entry of NO_PROXY is `*`, an address, a network, or a domain with an optional port."""
    try:
        return ipaddress.ip_address(target.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.rpartition("://")[2].lstrip("*.").lower()
        port = target.port or (443 if target.scheme == "https" else 80)
        return entry == "*" or any(
            f".{name}".endswith(f".{domain}") for name in (target.host.rstrip("."), f"{target.host}:{port}")
        )
