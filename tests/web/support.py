"""A server in a thread of this process, for tests that block on a browser or a client."""

import contextlib
import functools
import json
import re
import subprocess
import time
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal

import atomic
from atomic.control.opening import Dependencies
from atomic.web.server import open_web
from tests.support import until

NOTIFY = [{"command": ["sh", "-c", "cat >> .notices"], "on": ["question"]}]


def make_repository():
    Path(".gitignore").write_text(".notices\n")
    for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "x"]):
        subprocess.run(["git", *words], check=True, capture_output=True)


class Served:
    """Has the runtime's operations as methods that block."""

    def __init__(self):
        self.seconds_ahead = 0
        self.problems = []
        self._links_taken = 0

    @contextlib.contextmanager
    def open(self, journal, notify=NOTIFY, tls=None):
        @contextlib.asynccontextmanager
        async def serving():
            async with (
                atomic.open_runtime(
                    journal=journal,
                    settings={"notify": notify},
                    dependencies=Dependencies(lambda: time.time() + self.seconds_ahead),
                    on_diagnostic=lambda _, text: self.problems.append(text),
                ) as runtime,
                open_web(runtime, tls=tls) as site,
            ):
                yield site

        with start_blocking_portal("trio") as self._portal, self._portal.wrap_async_context_manager(serving()) as site:
            self.site = site
            with httpx2.Client(base_url=site.url, verify=False, timeout=100) as self.client:
                self.bearer = {"Authorization": f"Bearer {site.token}"}
                yield self
        assert not self.problems

    def __getattr__(self, name):
        operation = getattr(self.site.runtime, name)
        return lambda *args, **options: self._portal.call(functools.partial(operation, *args, **options))

    def finish(self, workflow, inputs=None, **options):
        return self.wait(self.start(workflow, inputs, **options))

    def next_link(self):
        """The link of the next notice."""
        path = Path(".notices")
        lines = until(lambda: path.exists() and path.read_text().split("\n")[self._links_taken : -1])
        self._links_taken += 1
        return json.loads(lines[0])["link"]

    def text(self, path):
        reply = self.client.get(path, headers=self.bearer)
        assert reply.status_code == 200, reply.text
        return re.sub("(?s)<(style|script)>.*?</\\1>", "", reply.text)
