import json

import pytest

from atomic.notifications import sender
from atomic.system.http_server import serve_on_loopback
from tests.support import eventually


class Receiver:
    """A server on loopback, for Apprise's `json://`."""

    def __init__(self):
        self.attempts, self.taken = [], []
        self.status = 200

    async def handle(self, exchange):
        notice = json.loads(await exchange.read_body())
        self.attempts.append(notice)
        if self.status is None:
            await exchange.wait_until_disconnected()
            return
        if self.status == 200:
            self.taken.append(notice["message"])
        await exchange.respond(self.status)

    async def got(self, count):
        await eventually(lambda: len(self.taken) >= count)
        return self.taken


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setattr(sender, "_LOOK_SECONDS", 0.01)
    found = Receiver()
    async with serve_on_loopback(found.handle) as port:
        monkeypatch.setenv("PING", f"json://127.0.0.1:{port}/topic-93c1f07b")
        yield found
