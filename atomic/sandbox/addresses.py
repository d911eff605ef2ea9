"""Tells the public internet from the user's own machine and networks."""

import ipaddress

import trio

_PUBLIC_V6 = ipaddress.ip_network("2000::/3")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Clouds serve their machines' own data here, and `is_global` does not know it.
_CLOUD_INTERNAL = (ipaddress.ip_network("192.0.0.0/24"), ipaddress.ip_network("168.63.129.16/32"))


def is_public(address: str) -> bool:
    """Return whether an IP address is on the public internet."""
    ip = innermost_address(address)
    if ip.version == 6 and ip not in _PUBLIC_V6:
        return False
    if any(ip in network for network in _CLOUD_INTERNAL):
        return False
    return ip.is_global and not ip.is_multicast


def innermost_address(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Return the IPv4 address that an IPv6 one carries, if it carries one, and otherwise the address itself."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip
    if ip in _NAT64:
        return ipaddress.IPv4Address(ip.packed[-4:])
    return ip.ipv4_mapped or ip.sixtofour or ip


async def addresses_of(host: str) -> list[str]:
    """Look a host up, or raise `OSError`. Connect to these, because the name may lead elsewhere the next time."""
    try:
        answers = await trio.socket.getaddrinfo(host, None, type=trio.socket.SOCK_STREAM)
    except UnicodeError as error:
        raise OSError(str(error)) from None
    return list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in answers))
