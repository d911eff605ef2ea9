"""Keeps a test's connections on its own servers, whatever the code under test does."""

import socket


def fence(monkeypatch):
    """Returns the set of loopback ports that may be reached. No name is ever looked up."""
    ports = set()
    connect, resolve = socket.socket.connect, socket.getaddrinfo

    def fenced(self, address):
        assert address[0] == "127.0.0.1" and address[1] in ports, f"{address} is not this test's server"
        return connect(self, address)

    def numeric(host, port, family=0, type=0, proto=0, flags=0):
        return resolve(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket.socket, "connect", fenced)
    monkeypatch.setattr(socket.socket, "connect_ex", fenced)
    monkeypatch.setattr(socket, "getaddrinfo", numeric)
    return ports
