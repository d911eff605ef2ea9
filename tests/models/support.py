import base64
import contextlib
import io
import json
from pathlib import Path

import PIL.Image
import trio

from atomic.models.catalog import Catalog
from atomic.models.protocol import Request, ToolSpec
from atomic.testing import serve_model
from atomic.values.messages import Image, UserMessage
from atomic.values.settings import Settings, agent_dir, write_config

APIS = ["openai-completions", "anthropic-messages", "openai-responses"]
VENDORS = [
    ("anthropic", "anthropic-messages", "claude-opus-5-6"),
    ("openai", "openai-responses", "gpt-6.2-sol"),
    ("azure", "openai-completions", "gpt-6.2-sol"),
    ("google", "openai-completions", "gemini-3.8-flash"),
    ("deepseek", "openai-completions", "deepseek-reasoner"),
    ("mistral", "openai-completions", "mistral-large-latest"),
    ("openrouter", "openai-completions", "google/gemini-3.8-flash"),
]
READ = ToolSpec("read", "Reads a file.", {"type": "object", "properties": {"path": {"type": "string"}}})
QUICK = {"retry": {"baseDelayMs": 0}}


def catalog(settings=QUICK, **options):
    return Catalog(Settings.load(Path.cwd(), settings), **options)


def write_models(**providers):
    write_config(agent_dir() / "models.json", {"providers": providers})


async def ask(model, *messages, shown=None, system="Be brief.", **options):
    request = Request(system, messages or [UserMessage.of("Hello")], **options)
    return await model.complete(request, (shown if shown is not None else []).append)


@contextlib.asynccontextmanager
async def served(script, api="openai-completions", effort="", settings=QUICK, **provider):
    """The scripted model behind HTTP, as (model, server)."""
    async with serve_model(script) as server, contextlib.aclosing(catalog(settings)) as models:
        yield models.resolve(server.write_models_json(api, **provider) + effort), server


def sse(*events, headers=""):
    """A raw response. Its body ends when the connection does."""
    body = "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)
    return f"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n{headers}\r\n{body}".encode()


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


@contextlib.asynccontextmanager
async def raw(*responses, settings=QUICK, **provider):
    """A server that sends exactly these bytes, or runs these functions, as (model, bodies)."""
    bodies, waiting = [], list(responses)

    async def serve(stream):
        data = b""
        while not data.endswith(b"]}"):
            data += await stream.receive_some(1 << 20)
        bodies.append(json.loads(data.partition(b"\r\n\r\n")[2]))
        response = waiting.pop(0)
        with contextlib.suppress(trio.BrokenResourceError):
            await (response(stream) if callable(response) else stream.send_all(response))

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    write_models(lab={"baseUrl": f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1", **provider})
    async with trio.open_nursery() as nursery, contextlib.aclosing(catalog(settings)) as models:
        nursery.start_soon(trio.serve_listeners, serve, [listener])
        yield models.resolve("lab/small"), bodies
        nursery.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def strictly(script, strict, api, name, **provider):
    """The scripted model behind a vendor's rules, as (model, server). `name` is a model's id, with any effort."""
    async with serve_model(script, strict=strict) as server, contextlib.aclosing(catalog()) as models:
        write_models(lab={"baseUrl": f"{server.url}/v1", "api": api, "apiKey": "dummy", **provider})
        yield models.resolve(f"lab/{name}"), server


def picture(width=8, height=8, kind="PNG"):
    file = io.BytesIO()
    PIL.Image.new("L", (width, height)).save(file, kind)
    return Image(base64.b64encode(file.getvalue()).decode(), f"image/{kind.lower()}")
