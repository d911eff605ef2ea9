"""`atomic mcp`, which serves the project's workflows to another agent."""

import functools

import click
import trio

from atomic.actors.core import lone
from atomic.agent.mcp.listening import serve_http
from atomic.agent.mcp.server import ToolServer, serve_stdio
from atomic.cli import output
from atomic.cli.derived import extra_packages, shared_options, with_runtime
from atomic.cli.detaching import detach
from atomic.cli.serving import announce
from atomic.cli.signals import on_signals
from atomic.cli.stage_socket import in_stage
from atomic.control.runtime import Runtime
from atomic.serve.access import stored_token
from atomic.serve.mcp.tool import open_server
from atomic.values.errors import InvalidInput


@click.command(params=shared_options())
@click.option("--port", type=click.IntRange(0, 65535), help="Serve HTTP on loopback. 0 takes any free port.")
def mcp(port: int | None) -> None:
    """Let another agent run and control this project's workflows, over MCP on standard input and output."""
    if in_stage():
        raise InvalidInput("A stage's agent cannot start atomic mcp, through which it could answer its own run.")
    if port is None and output.wants_json():
        raise InvalidInput("--json needs --port: without it, standard output carries MCP.")
    detach_with_packages = functools.partial(detach, packages=extra_packages())

    async def listen(server: ToolServer, port: int) -> None:
        async with serve_http(server, port, stored_token()) as endpoint:
            announce(endpoint.url, endpoint.token)
            await trio.sleep_forever()

    async def work(runtime: Runtime) -> None:
        if runtime.journal_address == ":memory:":
            raise InvalidInput("Each run has a process of its own, so the journal cannot be in memory.")
        try:
            with trio.CancelScope() as scope, on_signals(scope.cancel):
                async with open_server(runtime, detach_with_packages) as server:
                    if port is None:
                        await serve_stdio(server)
                    else:
                        await listen(server, port)
        except BaseExceptionGroup as group:
            error = lone(group)
            if isinstance(error, OSError) and port is not None:
                raise InvalidInput(f"Cannot listen on port {port}: {error.strerror}.") from None
            raise

    with_runtime(work)
