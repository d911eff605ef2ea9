"""Which addresses an agent may fetch from: the public internet, and what the user lists in `web.allow`."""

import contextlib
import ipaddress
from collections.abc import Sequence

import trio

from atomic.agent.tools.protocol import ToolError

_PUBLIC_V6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Clouds serve their machines' own data here, and `is_global` does not know it.
_CLOUD_INTERNAL = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


def is_allowed(host: str, address: str, allow: Sequence[str] = ()) -> bool:
    """`allow` holds host names, addresses and networks. An IPv4 address inside an IPv6 one is judged as itself."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        ip = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
    for entry in allow:
        with contextlib.suppress(ValueError):
            if ip in ipaddress.ip_network(entry, strict=False):
                return True
        if entry.lower().rstrip(".") == host.lower().rstrip("."):
            return True
    routed = ip in _PUBLIC_V6 if ip.version == 6 else not any(ip in network for network in _CLOUD_INTERNAL)
    return routed and ip.is_global and not ip.is_multicast


async def allowed_addresses(host: str, allow: Sequence[str]) -> list[str]:
    """Resolves the name once. Connect to these addresses, because the name may lead elsewhere the next time."""
    try:
        answers = await trio.socket.getaddrinfo(host, None, type=trio.socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ToolError(f"Cannot find the host {host}: {error}") from None
    addresses = list(dict.fromkeys(str(answer[4][0]) for answer in answers))
    if allowed := [address for address in addresses if is_allowed(host, address, allow)]:
        return allowed
    raise ToolError(f"{host} is not on the public internet. Only the user can allow it, in the setting web.allow.")
