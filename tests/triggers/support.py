"""A project's server in this process, and a sender of webhooks."""

import contextlib
import hmac
import json
from pathlib import Path

import httpx2
import pytest

import atomic
from atomic import Launch, Webhook
from atomic.values.settings import set_trusted
from atomic.web.server import open_web

SECRET = "dummy-4f9c2e7a1b8d"


@pytest.fixture(autouse=True)
def trusted(project, monkeypatch):
    set_trusted(Path.cwd(), True)
    monkeypatch.setenv("SHARED_WORD", SECRET)


def hook(name="go", **options):
    """A webhook whose body is the arguments of its launch."""
    return Webhook(name, lambda event: event.body and Launch(**event.body), secret="SHARED_WORD", **options)


def signature(body, secret=SECRET):
    return {"X-Hub-Signature-256": "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()}


class Server:
    def __init__(self, runtime, client, problems):
        self.runtime, self.client, self.problems = runtime, client, problems

    async def post(self, data, name="go", headers=()):
        body = data if isinstance(data, bytes) else json.dumps(data).encode()
        return await self.client.post(f"/hooks/{name}", content=body, headers=signature(body) | dict(headers))

    async def start(self, inputs=None, **launch):
        reply = await self.post({"inputs": inputs or {}, **launch})
        assert reply.status_code == 202, reply.text
        return reply.json()["runId"]

    async def finish(self, inputs=None, **launch):
        return await self.runtime.wait(await self.start(inputs, **launch))


@contextlib.asynccontextmanager
async def serving(journal, *workflows, **options):
    problems = []
    options["on_diagnostic"] = lambda source, text: problems.append(f"{source}: {text}")
    async with (
        atomic.open_runtime(journal=journal, workflows=workflows, worker=True, **options) as runtime,
        open_web(runtime) as site,
        httpx2.AsyncClient(base_url=site.url, verify=False, timeout=100) as client,
    ):
        yield Server(runtime, client, problems)
