"""Carries MCP messages to a child process or over HTTP."""

import contextlib
import os
import subprocess
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx2
import trio
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from atomic.agent.mcp.config import Server
from atomic.agent.mcp.oauth import user_auth
from atomic.system.certificates import trusted_certificates
from atomic.system.groups import Sink, read_until
from atomic.system.processes import Processes
from atomic.values import limits
from atomic.values.errors import AtomicError
from atomic.values.secrets import hide_keys

_SHOWN_CHARACTERS = 2000
"""How much of the end of a server's log an error shows."""
_KEPT_BYTES = 2**16
"""How much of the log is kept. It is far more than is shown, so a secret that is cut in two is never shown."""

_INHERITED_VARIABLES = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR", "DISPLAY"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "XDG_RUNTIME_DIR"),
)


@contextlib.asynccontextmanager
async def over_stdio(processes: Processes, server: Server) -> AsyncIterator[Any]:
    """Start a server's command, and yield the pair of streams that the MCP library talks through.

    When the server exits, the block is cancelled and this raises an error that shows the end of the server's log.
    """
    to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
    log = bytearray()

    async def add_to_log(chunk: bytes) -> None:
        log[:] = (log + chunk)[-_KEPT_BYTES:]

    async def write(stdin: Any) -> None:
        with contextlib.suppress(trio.BrokenResourceError):
            async for each in from_client:
                await stdin.send_all(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def read(stdout: Any) -> None:
        with contextlib.suppress(anyio.BrokenResourceError):
            async for message in _messages(stdout, add_to_log):
                await to_client.send(message)
            read_all.set()

    async def watch(process: trio.Process) -> None:
        status = await read_until(process.wait, {process.stderr: add_to_log})
        with trio.move_on_after(1):  # A process that it left behind may hold the pipe open.
            await read_all.wait()
        last_lines = hide_keys(log.decode(errors="replace"))[-_SHOWN_CHARACTERS:]
        raise AtomicError(f"It exited with status {status}.\n{last_lines}".strip())

    read_all = trio.Event()
    command = [os.path.expanduser(server.command or ""), *server.args]
    inherited = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED_VARIABLES}
    env = inherited | server.env
    pipe = subprocess.PIPE
    with to_client, incoming, outgoing, from_client:
        async with (
            processes.open(command, cwd=server.cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as process,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(write, process.stdin)
            nursery.start_soon(read, process.stdout)
            nursery.start_soon(watch, process)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


async def _messages(stdout: trio.abc.ReceiveStream, other: Sink) -> AsyncIterator[SessionMessage]:
    """Yield each line that is a message. Servers also print banners and logs here, which go to `other`."""
    pending = bytearray()
    async for chunk in stdout:
        pending += chunk
        if len(pending) > limits.MCP_MESSAGE_BYTES:
            raise AtomicError(f"It sent a message of more than {limits.MCP_MESSAGE_BYTES // 2**20} MiB.")
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                try:
                    message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                except ValueError:
                    await other(bytes(line) + b"\n")
                else:
                    yield SessionMessage(message)


@contextlib.asynccontextmanager
async def over_http(server: Server) -> AsyncIterator[Any]:
    """Connect to a server's URL, and yield the pair of streams that the MCP library talks through."""
    url = server.url or ""
    has_token = any(name.lower() == "authorization" for name in server.headers)
    auth = None if has_token else user_auth(server)
    longest_wait = max(server.timeout, server.startup_timeout)

    async def check_token(response: httpx2.Response) -> None:
        if response.status_code == 401 and not auth:
            raise AtomicError("It refused the Authorization header that mcp.json gives it.")

    def client(**_: object) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(30, read=None if server.type == "sse" else longest_wait + 30)
        return httpx2.AsyncClient(
            headers=server.headers,
            auth=auth,
            timeout=timeout,
            event_hooks={"response": [check_token]},
            verify=trusted_certificates(),
        )

    if server.type == "sse":
        factory: Any = client
        async with sse_client(
            url, httpx_client_factory=factory, max_sse_event_size=limits.MCP_MESSAGE_BYTES
        ) as streams:
            yield streams
    else:
        async with (
            client() as http,
            streamable_http_client(url, http_client=http, max_sse_event_size=limits.MCP_MESSAGE_BYTES) as streams,
        ):
            yield streams
