"""The scripted model as an HTTP server on loopback, in all three wire formats."""

import contextlib
import json
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import trio

from atomic.actors.core import lone
from atomic.models.providers import Api, Vendor
from atomic.system.http_server import HttpExchange, serve_on_loopback
from atomic.testing import streams
from atomic.testing.model import Failure, Reply, Script, ScriptedModel, ScriptExhausted
from atomic.testing.requests import read_request
from atomic.testing.strict import RULES
from atomic.testing.strict.common import SentRequest
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, dump
from atomic.values.settings import agent_dir, read_config, write_config

_FORMATS = {"completions": streams.completions, "messages": streams.messages, "responses": streams.responses}


class ModelServer:
    """A running server for a scripted model, which `serve_model` gives. It records what it is asked."""

    def __init__(self, script: Script | ScriptedModel, strict: Vendor | None = None) -> None:
        if strict is not None and strict not in RULES:
            raise InvalidInput(f"strict is one of {', '.join(RULES)}, and not {strict!r}.")
        self._strict = strict
        self.model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
        self.url = ""
        """The server's address, without `/v1`."""
        self.requests = self.model.requests
        """Each request for an answer, as the script saw it."""
        self.bodies: list[Json] = []
        """The JSON of each request for an answer."""
        self.headers: list[dict[str, str]] = []
        """The headers of each request for an answer, with their names in lower case."""
        self.urls: list[str] = []
        """The path and query of each request for an answer."""
        self.refusals: list[str] = []
        """Why each request that broke a rule of the `strict` vendor was refused. The script does not see those."""
        self.errors: list[Exception] = []
        """What the script raised. The first is raised again when the server stops."""
        self._request_arrived = threading.Condition()

    def write_models_json(self, api: Api = "openai-completions", folder: Path | None = None, **provider: Json) -> str:
        """Add this server to `models.json` as a provider, and return the model's name.

        Args:
            api: The wire format that Atomic is to use with it.
            folder: The folder of `models.json`. By default that is the user's.
            **provider: Fields that add to the provider's entry, or replace its own.
        """
        name, _, model_id = self.model.name.partition("/")
        model: Json = {"id": model_id, "contextWindow": self.model.context_window}
        if price := self.model.price:
            model["cost"] = {
                "input": price.input,
                "output": price.output,
                "cacheRead": price.cache_read,
                "cacheWrite": price.cache_write,
            }
        entry = {"baseUrl": f"{self.url}/v1", "api": api, "apiKey": "dummy", "models": [model]} | provider
        path = (folder or agent_dir()) / "models.json"
        write_config(path, {"providers": read_config(path).get("providers", {}) | {name: entry}})
        return self.model.name

    def wait_for_requests(self, count: int, timeout: float = 60) -> None:
        """Block the calling thread until `count` requests for an answer have come, in all.

        This is for a server that was opened by a plain `with`, and so has its own thread.

        Raises:
            TimeoutError: They did not come within `timeout` seconds.
        """
        with self._request_arrived:
            if not self._request_arrived.wait_for(lambda: len(self.bodies) >= count, timeout):
                raise TimeoutError(f"{len(self.bodies)} of {count} requests came in {timeout:g} s.")

    async def _serve(self, exchange: HttpExchange) -> None:
        try:
            await self._route(exchange)
        except Exception as error:  # The script gave a reply that cannot be sent.
            self.errors.append(error)

    async def _route(self, exchange: HttpExchange) -> None:
        data = await exchange.read_body() or b""
        resource = exchange.path.rstrip("/").rpartition("/")[2]
        if exchange.method == "HEAD":
            await exchange.respond(200)
        elif resource in ("count_tokens", "input_tokens"):
            await exchange.respond(200, dump({"input_tokens": len(data) // 4}))
        elif resource == "models":
            listed = {"id": self.model.name.partition("/")[2], "object": "model", "created": 0, "owned_by": "script"}
            await exchange.respond(200, dump({"object": "list", "data": [listed], "has_more": False}))
        elif resource in _FORMATS and exchange.method == "POST":
            await self._answer(exchange, resource, data)
        else:
            await _send_failure(exchange, Failure(404, "The scripted model has no such endpoint."))

    async def _answer(self, exchange: HttpExchange, wire_format: str, data: bytes) -> None:
        try:
            body = json.loads(data)
            request = read_request(body)
            sent = SentRequest(wire_format, exchange.headers, body, request)
            problem = next(RULES[self._strict](sent), None) if self._strict else None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return await _send_failure(exchange, Failure(400, f"The request is malformed: {error!r}"))
        with self._request_arrived:
            self.bodies.append(body)
            self.headers.append(exchange.headers)
            self.urls.append(f"{exchange.path}?{exchange.query}".removesuffix("?"))
            self._request_arrived.notify_all()
        if problem:
            self.refusals.append(problem)
            return await _send_failure(exchange, Failure(400, problem))
        try:
            reply = await self.model.next_reply(request)
        except ScriptExhausted as error:
            reply = Failure(400, str(error))
        except Exception as error:
            self.errors.append(error)
            reply = Failure(400, f"The script raised {error!r}.")
        if isinstance(reply, Failure):
            return await _send_failure(exchange, reply)
        encoded = _FORMATS[wire_format](reply, body.get("model", ""))
        if body.get("stream"):
            await _send_events(exchange, encoded, reply)
        else:
            await _send_whole(exchange, encoded, reply)


async def _send_failure(exchange: HttpExchange, failure: Failure) -> None:
    await exchange.respond(failure.status, dump(failure.body), failure.headers)


async def _send_whole(exchange: HttpExchange, encoded: streams.EncodedReply, reply: Reply) -> None:
    await reply.wait_while_hanging()
    if reply.die:
        await exchange.start_stream("application/json")  # A response that is left unfinished drops the connection.
    else:
        await exchange.respond(200, dump(encoded.whole))


async def _send_events(exchange: HttpExchange, encoded: streams.EncodedReply, reply: Reply) -> None:
    await exchange.start_stream("text/event-stream")
    if reply.delay:
        for event in encoded.content:
            await trio.sleep(reply.delay)
            await exchange.write(_server_sent([event]))
    else:
        await exchange.write(_server_sent(encoded.content))
    await reply.wait_while_hanging()
    if not reply.die:
        await exchange.end_stream(_server_sent(encoded.ending))


def _server_sent(events: list[Json]) -> bytes:
    lines = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            lines.append(b"event: %s\n" % event["type"].encode())
        data = event.encode() if isinstance(event, str) else dump(event)
        lines.append(b"data: %s\n\n" % data)
    return b"".join(lines)


@contextlib.asynccontextmanager
async def _in_task(script: Script | ScriptedModel, strict: Vendor | None) -> AsyncIterator[ModelServer]:
    server = ModelServer(script, strict)
    try:
        async with serve_on_loopback(server._serve) as port:
            server.url = f"http://127.0.0.1:{port}"
            yield server
    except BaseExceptionGroup as group:
        error = lone(group)
        raise error from error.__cause__
    finally:
        if server.errors:
            raise server.errors[0]


@contextlib.contextmanager
def _in_thread(script: Script | ScriptedModel, strict: Vendor | None) -> Iterator[ModelServer]:
    started: Future[tuple[ModelServer, trio.lowlevel.TrioToken]] = Future()
    stop = trio.Event()

    async def serve() -> None:
        async with _in_task(script, strict) as server:
            started.set_result((server, trio.lowlevel.current_trio_token()))
            await stop.wait()

    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(trio.run, serve)
        either: list[Future[Any]] = [started, served]
        if served in wait(either, return_when=FIRST_COMPLETED).done:
            served.result()
        server, token = started.result()
        try:
            yield server
        finally:
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(stop.set)
            served.result()


class serve_model:
    """Serve a script on a free loopback port until the block ends, and give the block a `ModelServer`.

    `async with` serves it in a task, and `with` in a thread. An error in the script is raised when the block ends.

    Args:
        script: A `ScriptedModel`, or a script for one. No stage's name reaches a server, so a script's keys are
            globs for the text of the first user message.
        strict: A vendor, such as `anthropic`. A request that its service is known to refuse then gets HTTP 400.
    """

    def __init__(self, script: Script | ScriptedModel, *, strict: Vendor | None = None) -> None:
        self._task = _in_task(script, strict)
        self._thread = _in_thread(script, strict)

    async def __aenter__(self) -> ModelServer:
        return await self._task.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._task.__aexit__(*error)

    def __enter__(self) -> ModelServer:
        return self._thread.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._thread.__exit__(*error)
