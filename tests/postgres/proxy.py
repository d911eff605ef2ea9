"""An unreliable network between a store and its private server."""

import contextlib
import math
import re
import socket
import threading
import time


class Flaky:
    """Each of its faults names a direction, `request` or `reply`."""

    MARKS = {"request": b"commit\0|atomic 0\0", "reply": b"COMMIT\0|(?s:column.*SELECT 1\0Z\0{3}\5I)"}  # noqa: RUF012

    def __init__(self, port):
        self._port, self._sockets = port, []
        self.drop = None
        """The next commit's connection is dropped, before or after the server has it."""
        self.allowance = lambda _way: math.inf
        """How many bytes a new connection passes before it is cut."""
        self.stall = None
        """The next connection to send these bytes goes silent there, and stays open at the server's end."""
        self.stalled, self.flowing = [], threading.Event()
        self.flowing.set()
        self.delay = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            try:
                client = self._listener.accept()[0]
            except OSError:
                return
            self._sockets.append(client)
            try:
                self._sockets.append(server := socket.create_connection(("127.0.0.1", self._port)))
            except OSError:
                client.close()
                continue
            for source, sink, way in ((client, server, "request"), (server, client, "reply")):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pass_on, args=(source, sink, way), daemon=True).start()

    def _pass_on(self, source, sink, way):
        left = self.allowance(way)
        with contextlib.suppress(OSError):
            while left and (data := source.recv(min(left, 1 << 16))):
                left -= len(data)
                self.flowing.wait()
                time.sleep(self.delay)
                if self.drop == way and re.search(self.MARKS[way], data):
                    self.drop = None
                    break
                if (mark := self.stall) and mark in data:
                    self.stall = None
                    sink.sendall(data.partition(mark)[0])
                    self.stalled.append(source)
                    return
                sink.sendall(data)
        _shut(source, sink)

    def cut(self):
        _shut(*self._sockets)

    def freeze(self):
        """Its connections go silent, and it refuses new ones."""
        self.flowing.clear()
        _shut(self._listener)

    def close(self):
        _shut(self._listener, *self._sockets)
        self.flowing.set()
        for each in (self._listener, *self._sockets):
            each.close()


def _shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
