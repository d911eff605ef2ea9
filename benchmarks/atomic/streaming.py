"""Agent stages whose answers stream over HTTP."""

import contextlib
import json
import os
import resource
import ssl
import sys
import time
from pathlib import Path

import trio

import atomic
from atomic import Context, workflow
from benchmarks.atomic.outside import MODEL, served, stay
from benchmarks.certificate import server_context
from benchmarks.probe import JOURNAL, Figures, Span, expect

INTERVAL, WORD = 0.05, "word "
CERTIFICATE = "server.pem"


def _event(delta: dict[str, str], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "model", "choices": [choice]}
    return b"data: %s\n\n" % json.dumps(chunk).encode()


class Streamer:
    """A model's server that knows when its client hangs up. It answers once `together` clients have asked.

    With `tls` it answers as hosted providers do: encrypted, and with each piece in an HTTP chunk.
    """

    def __init__(self, pieces: int, together: int = 1, tls: ssl.SSLContext | None = None) -> None:
        self.pieces, self._missing, self._tls = pieces, together, tls
        self._all_here, self.streaming, self.closed = trio.Event(), trio.Event(), trio.Event()
        self.closed_at = 0.0

    async def listen(self, task_status: "trio.TaskStatus[str]") -> None:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        scheme = "https" if self._tls else "http"
        task_status.started(f"{scheme}://127.0.0.1:{listeners[0].socket.getsockname()[1]}")
        await trio.serve_listeners(self._serve, listeners)

    async def _serve(self, stream: trio.abc.Stream) -> None:
        if self._tls:
            stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
        await stream.receive_some()
        self._missing -= 1
        if not self._missing:
            self._all_here.set()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._send, stream)
            with contextlib.suppress(trio.BrokenResourceError):
                while await stream.receive_some():
                    pass
            self.closed_at = time.monotonic()
            self.closed.set()
            nursery.cancel_scope.cancel()

    async def _send(self, stream: trio.abc.Stream) -> None:
        await self._all_here.wait()
        piece, began = self._framed(_event({"content": WORD})), trio.current_time()
        framing = b"transfer-encoding: chunked" if self._tls else b"connection: close"
        with contextlib.suppress(trio.BrokenResourceError):
            await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n%s\r\n\r\n" % framing)
            for index in range(self.pieces):
                await stream.send_all(piece)
                await trio.sleep_until(began + (index + 1) * INTERVAL)
                self.streaming.set()
            await stream.send_all(self._framed(_event({}, "stop") + b"data: [DONE]\n\n") + self._framed(b""))
            if isinstance(stream, trio.SocketStream):
                await stream.send_eof()

    def _framed(self, data: bytes) -> bytes:
        return b"%x\r\n%s\r\n" % (len(data), data) if self._tls else data


@workflow
async def chorus(ctx: Context, size: int) -> int:
    answers = await ctx.map(lambda _: ctx.task("speak", "Speak."), range(size), concurrency=size)
    return sum(len(answer.text.split()) for answer in answers)


def _pieces(stages: int) -> int:
    return min(100, 2 * stages)


async def serve(size: int, tls: ssl.SSLContext | None = None, pieces: int | None = None) -> Figures:
    streamer = Streamer(pieces or _pieces(size), size, tls)
    async with trio.open_nursery() as nursery:
        await trio.to_thread.run_sync(stay, await nursery.start(streamer.listen))
        nursery.cancel_scope.cancel()
    return {}


async def serve_tls(size: int) -> Figures:
    return await serve(size, server_context(Path(CERTIFICATE)))


async def over_tls(size: int) -> Figures:
    os.environ["SSL_CERT_FILE"] = CERTIFICATE
    return await streams(size, "streaming:serve_tls")


async def streams(size: int, server: str = "streaming:serve") -> Figures:
    """`cores` is all of the run's CPU, its start too, over the time for which the server means to stream."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * size + 256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with served(server, size), Span() as span:
        run = await atomic.run(chorus, {"size": size}, model=MODEL, journal=JOURNAL)
    expect(run.unwrap(), size * _pieces(size), "Words received")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"cores": span.cpu / (_pieces(size) * INTERVAL), "mb": peak}
