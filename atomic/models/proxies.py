"""Which proxy the environment names for a URL."""

import importlib.util
import ipaddress
import ssl
import urllib.request
from collections.abc import Callable

import httpcore2
import httpx2

from atomic.models.protocol import ModelFailed

_LOCAL = "localhost,127.0.0.0/8,0.0.0.0,::1"
"""A proxy cannot reach this machine's own servers."""


def proxy_for(target: httpx2.URL, tls: Callable[[], ssl.SSLContext]) -> httpcore2.Proxy | None:
    named = urllib.request.getproxies()
    scheme = target.scheme if named.get(target.scheme) else "all"
    direct = f"{_LOCAL},{named.get('no', '')}".replace(",", " ").split()
    if not (url := named.get(scheme)) or any(_covers(entry, target) for entry in direct):
        return None
    try:
        proxy = httpx2.Proxy(url if "://" in url else f"http://{url}")
    except (ValueError, httpx2.InvalidURL):  # Its message could quote the password.
        raise ModelFailed(f"{scheme.upper()}_PROXY must be a URL such as http://proxy.example.com:3128.") from None
    if proxy.url.scheme.startswith("socks") and not importlib.util.find_spec("socksio"):
        raise ModelFailed(f"{scheme.upper()}_PROXY names a SOCKS proxy. To use it: pip install socksio")
    return httpcore2.Proxy(str(proxy.url), proxy.raw_auth, ssl_context=tls() if proxy.url.scheme == "https" else None)


def _covers(entry: str, target: httpx2.URL) -> bool:
    """The standard library matches names and ports. It knows no networks, and no `*.` before a domain."""
    try:
        return ipaddress.ip_address(target.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        port = target.port or (443 if target.scheme == "https" else 80)
        listed = {"no": entry.rpartition("://")[2].removeprefix("*.")}
        host = target.copy_with(port=None).netloc.decode()
        return bool(urllib.request.proxy_bypass_environment(f"{host}:{port}", listed))  # type: ignore[attr-defined]
