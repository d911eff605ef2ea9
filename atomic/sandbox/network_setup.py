"""The first process in a private network. It listens on that network's loopback, and hands everything to Atomic.

Its arguments are the ports to listen on, and its standard input is a Unix socket. On that it sends the descriptors
of its user namespace, its network namespace, the proxy's listener and then those of the ports, one in each message.
It is run by path, and imports only what is built into Python, so that it starts fast.
"""

import _socket
import os
import sys


def _listen(family: int, address: str, port: int) -> int:
    listener = _socket.socket(family)
    listener.bind((address, port))
    listener.listen(_socket.SOMAXCONN)
    return listener.detach()


def main(ports: list[int]) -> None:
    """Open the namespaces and the listeners, and send them."""
    listeners = []
    for port in ports:  # These come first, so that the proxy cannot be given one of their numbers.
        listeners.append(_listen(_socket.AF_INET, "127.0.0.1", port))
        try:
            listeners.append(_listen(_socket.AF_INET6, "::1", port))
        except OSError:
            continue  # This machine has no IPv6.
    proxy = _listen(_socket.AF_INET, "127.0.0.1", 0)
    namespaces = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
    atomic = _socket.socket(fileno=0)
    for descriptor in (*namespaces, proxy, *listeners):
        atomic.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))])


if __name__ == "__main__":
    main([*map(int, sys.argv[1:])])
