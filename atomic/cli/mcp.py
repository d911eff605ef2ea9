"""`atomic mcp`."""

import click

from atomic.cli.derived import shared_options


@click.command(params=shared_options())
@click.option("--port", type=click.IntRange(0, 65535), help="Serve HTTP on loopback. 0 takes any free port.")
def mcp(port: int | None) -> None:
    """Let another agent run and control this project's workflows, over MCP on standard input and output."""
    from atomic.cli.mcp_serving import serve_mcp  # `atomic --help` loads this module, and needs no server.

    serve_mcp(port)
