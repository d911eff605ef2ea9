"""One long run, made and read through `atomic mcp`."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from typing import Any

from benchmarks.atomic.outside import command
from benchmarks.atomic.ways import FLOW
from benchmarks.probe import WARM_UP, Figures, Span, expect


class Client:
    def __init__(self, server: "subprocess.Popen[str]") -> None:
        self._server = server

    def ask(self, method: str, **params: object) -> Any:
        assert self._server.stdout
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())["result"]

    def act(self, action: str, **fields: object) -> Any:
        result = self.ask("tools/call", name="workflow", arguments={"action": action, **fields})
        expect(result["isError"] and result, False, f"The error of {action}")
        return result["structuredContent"]

    def finish(self, size: int) -> Any:
        run = self.act("run", scriptPath=FLOW, args={"size": size})
        while run["status"] in ("queued", "running"):
            run = self.act("await", runId=run["runId"])
        return run


@contextlib.contextmanager
def connected() -> Iterator[Client]:
    with subprocess.Popen(command("mcp"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        client = Client(server)
        client.ask("initialize", protocolVersion="2025-11-25", capabilities={})
        client.ask("tools/list")
        yield client


def over_stdio(size: int) -> Figures:
    """Milliseconds for each step. A new server reads the run, so nothing of it is in memory."""
    with connected() as client:
        client.finish(WARM_UP)
        with Span() as running:
            run = client.finish(size)
    with contextlib.ExitStack() as stack:
        with Span() as starting:
            client = stack.enter_context(connected())
        with Span() as inspecting:
            brief = client.act("inspect", runId=run["runId"])
        with Span() as reading:
            whole = client.act("status", runId=run["runId"])
    expect((run["result"], brief["totalCalls"]), (sum(range(size)), size), "The result and the steps")
    expect(whole["nodes"][-1]["id"], brief["calls"][-1]["id"], "The last step, which a reply keeps however it is cut")
    spans = {"run": running, "start": starting, "inspect": inspecting, "status": reading}
    return {name: span.each(size)["ms"] for name, span in spans.items()}
