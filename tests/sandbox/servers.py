"""Servers on loopback for the tests of the allow-list."""

import contextlib
import http.server
import threading

import pytest

from atomic.sandbox.confinement import mechanism

BUBBLEWRAP = pytest.mark.skipif(mechanism() != "bubblewrap", reason="Needs bubblewrap.")


class Handler(http.server.BaseHTTPRequestHandler):
    """Keeps each request. `/to/URL` redirects there, and any other path gets its request back."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.requestline}\n{self.headers}{body.decode()}")
        _, redirects, location = self.path.partition("/to/")
        answer = f"served {self.command} {self.path} {len(body)}\n".encode()
        self.send_response(302 if redirects else 200)
        self.send_header("Location", location)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server(handler=Handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests = []
        server.port = server.server_port
        server.entry = f"localhost:{server.port}"
        server.url = f"http://127.0.0.1:{server.port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Resolver:
    """Stands in for DNS, and keeps the names that it was asked."""

    def __init__(self):
        self.names = {}
        self.asked = []

    async def getaddrinfo(self, host, port, *_, **__):
        self.asked.append(host.decode())
        if host.decode() not in self.names:
            raise OSError("no such name")
        return [(2, 1, 6, "", (address, port or 0)) for address in self.names[host.decode()]]
