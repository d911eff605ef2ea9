"""The scripted model as an HTTP server on loopback, in all three wire formats."""

import contextlib
import json
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import h11
import trio

from atomic.models.providers import Api
from atomic.testing import streams
from atomic.testing.model import Failure, Reply, Script, ScriptedModel, ScriptExhausted
from atomic.testing.requests import read_request
from atomic.values.records import Json, dump
from atomic.values.settings import agent_dir, read_config, write_config

_FORMATS = {"completions": streams.completions, "messages": streams.messages, "responses": streams.responses}


class ModelServer:
    def __init__(self, script: Script | ScriptedModel, port: int) -> None:
        self.model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
        self.url = f"http://127.0.0.1:{port}"
        """Without `/v1`."""
        self.requests = self.model.requests
        self.bodies: list[Json] = []
        """The JSON of each request for an answer."""
        self.headers: list[dict[str, str]] = []
        self.errors: list[Exception] = []
        """What the script raised. The first is raised again when the server stops."""
        self._arrival = threading.Condition()

    def write_models_json(self, api: Api = "openai-completions", folder: Path | None = None, **provider: Json) -> str:
        """Adds this server to `models.json`, by default the user's, and returns the model's name."""
        name, _, model_id = self.model.name.partition("/")
        model: Json = {"id": model_id, "contextWindow": self.model.context_window}
        if price := self.model.price:
            model["cost"] = {"input": price.input, "output": price.output}
            model["cost"] |= {"cacheRead": price.cache_read, "cacheWrite": price.cache_write}
        entry = {"baseUrl": f"{self.url}/v1", "api": api, "apiKey": "dummy", "models": [model]} | provider
        path = (folder or agent_dir()) / "models.json"
        write_config(path, {"providers": read_config(path).get("providers", {}) | {name: entry}})
        return self.model.name

    def wait_for_requests(self, count: int, timeout: float = 60) -> None:
        """Blocks the calling thread, so it is for a server that has its own."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: len(self.bodies) >= count, timeout):
                raise TimeoutError(f"{len(self.bodies)} of {count} requests came in {timeout:g} s.")

    async def serve(self, stream: trio.SocketStream) -> None:
        client = _Client(stream)
        with contextlib.suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            while received := await client.receive():
                await self._route(client, *received)
                if not client.keep_alive():
                    break

    async def _route(self, client: "_Client", request: h11.Request, data: bytes) -> None:
        endpoint = request.target.decode().partition("?")[0].rstrip("/").rpartition("/")[2]
        if request.method == b"HEAD":
            await client.respond(200, None)
        elif endpoint in ("count_tokens", "input_tokens"):
            await client.respond(200, {"input_tokens": len(data) // 4})
        elif endpoint == "models":
            listed = {"id": self.model.name.partition("/")[2], "object": "model", "created": 0, "owned_by": "script"}
            await client.respond(200, {"object": "list", "data": [listed], "has_more": False})
        elif endpoint in _FORMATS and request.method == b"POST":
            await self._answer(client, endpoint, data, {k.decode(): v.decode("latin-1") for k, v in request.headers})
        else:
            await client.respond(404, Failure(404, "The scripted model has no such endpoint.").body)

    async def _answer(self, client: "_Client", endpoint: str, data: bytes, headers: dict[str, str]) -> None:
        try:
            request = read_request(body := json.loads(data))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return await client.respond(400, Failure(400, f"The request is malformed: {error!r}").body)
        with self._arrival:
            self.bodies.append(body)
            self.headers.append(headers)
            self._arrival.notify_all()
        try:
            reply = await self.model.next_reply(request)
        except ScriptExhausted as error:
            reply = Failure(400, str(error))
        except Exception as error:
            self.errors.append(error)
            reply = Failure(400, f"The script raised {error!r}.")
        if isinstance(reply, Failure):
            return await client.respond(reply.status, reply.body, reply.headers)
        stream = _FORMATS[endpoint](reply, body.get("model", ""))
        if body.get("stream"):
            return await client.stream(stream, reply)
        await reply.linger()
        if not reply.die:
            await client.respond(200, stream.whole)


class _Client:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)

    async def receive(self) -> tuple[h11.Request, bytes] | None:
        request, chunks = None, []
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
            if isinstance(event, h11.Request):
                request = event
            elif isinstance(event, h11.Data):
                chunks.append(event.data)
            else:
                self._http.receive_data(await self._stream.receive_some(1 << 20))
        return (request, b"".join(chunks)) if request else None

    def keep_alive(self) -> bool:
        if reusable := self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        return reusable

    async def respond(self, status: int, body: Json, headers: Mapping[str, str] | None = None) -> None:
        data = b"" if body is None else dump(body)
        fields = [("content-type", "application/json"), ("content-length", str(len(data))), *(headers or {}).items()]
        await self._send(h11.Response(status_code=status, headers=fields), h11.Data(data), h11.EndOfMessage())

    async def stream(self, stream: streams.Stream, reply: Reply) -> None:
        await self._send(h11.Response(status_code=200, headers=[("content-type", "text/event-stream")]))
        if reply.delay:
            for event in stream.content:
                await trio.sleep(reply.delay)
                await self._send(_sse([event]))
        else:
            await self._send(_sse(stream.content))
        await reply.linger()
        if not reply.die:
            await self._send(_sse(stream.ending), h11.EndOfMessage())

    async def _send(self, *events: h11.Event) -> None:
        await self._stream.send_all(b"".join(self._http.send(event) or b"" for event in events))


def _sse(events: list[Json]) -> h11.Data:
    lines = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            lines.append(b"event: %s\n" % event["type"].encode())
        lines.append(b"data: %s\n\n" % (event.encode() if isinstance(event, str) else dump(event)))
    return h11.Data(b"".join(lines))


@contextlib.asynccontextmanager
async def _in_task(script: Script | ScriptedModel) -> AsyncIterator[ModelServer]:
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    server = ModelServer(script, listener.socket.getsockname()[1])
    try:
        async with listener, trio.open_nursery() as nursery:
            nursery.start_soon(trio.serve_listeners, server.serve, [listener])
            yield server
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__
    finally:
        if server.errors:
            raise server.errors[0]


@contextlib.contextmanager
def _in_thread(script: Script | ScriptedModel) -> Iterator[ModelServer]:
    started: Future[tuple[ModelServer, trio.lowlevel.TrioToken]] = Future()
    stop = trio.Event()

    async def serve() -> None:
        async with _in_task(script) as server:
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
    """`async with` serves the script in a task, and `with` in a thread. An error in the script is raised here.

    No stage's name reaches a server, so a script's keys are globs for the text of the first user message.
    """

    def __init__(self, script: Script | ScriptedModel) -> None:
        self._task, self._thread = _in_task(script), _in_thread(script)

    async def __aenter__(self) -> ModelServer:
        return await self._task.__aenter__()

    async def __aexit__(self, *error: Any) -> bool | None:
        return await self._task.__aexit__(*error)

    def __enter__(self) -> ModelServer:
        return self._thread.__enter__()

    def __exit__(self, *error: Any) -> bool | None:
        return self._thread.__exit__(*error)
