"""Looking at a finished run that changed files: its diff, its output, its report, and a comparison with another."""

import functools
import json
import subprocess
import urllib.request
from collections.abc import Callable

import attrs

import atomic
from atomic.control.table import OPERATIONS
from atomic.values.records import camel, dump, to_json
from benchmarks.atomic import flows, mcp_server
from benchmarks.atomic.entrances import opened_app
from benchmarks.atomic.outside import serving, timed
from benchmarks.probe import JOURNAL, Figures, Span, expect


@attrs.frozen
class Look:
    operation: str
    shown: str
    """Text that the reply must have. MCP cuts a long reply short, so it is from the start."""
    run_fields: tuple[str, ...] = ("run_id",)
    page: str | None = None
    """The page that shows the same, after the run's own address."""
    key: str | None = None
    """The key that shows it in the app's graph."""


LOOKS = {
    "diff": Look("diff", flows.LINE, page="/changes", key="d"),
    "logs": Look("logs", flows.LINE),
    "report": Look("report", "edits", page=""),
    "compare": Look("compare", "write", ("run_id", "other_run_id")),
}


async def finished_runs(size: int, count: int) -> list[str]:
    subprocess.run(["git", "init", "-q"], check=True)
    run_ids = []
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        for _ in range(count):
            run = await runtime.wait(await runtime.start(f"{flows.__file__}:edits", {"size": size}))
            expect(run.unwrap(), size, "The result")
            run_ids.append(run.run_id)
    return run_ids


async def through_each(look: Look, size: int) -> Figures:
    """Milliseconds for each file, by the way in. Servers and the app are open before the clock starts."""
    run_ids = await finished_runs(size, len(look.run_fields))
    fields = dict(zip(look.run_fields, run_ids, strict=True))
    figures = {}

    def note(way: str, span: Span, reply: object) -> None:
        expect(look.shown.encode() in dump(to_json(reply)), True, f"The reply through {way} shows the work")
        figures[way] = span.each(size)["ms"]

    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        with Span() as span:
            reply = await OPERATIONS[look.operation](runtime, **fields)
    note("python", span, reply)

    with Span() as span:
        reply = json.loads(timed(look.operation, *run_ids, "--json")[1])
    note("command", span, reply)

    with mcp_server.connected() as client, Span() as span:
        reply = client.act(look.operation, **{camel(name): value for name, value in fields.items()})
    note("mcp", span, reply)

    with serving() as address:
        async with atomic.connect(address["url"], token=address["token"]) as runtime:
            with Span() as span:
                reply = await OPERATIONS[look.operation](runtime, **fields)
        note("websocket", span, reply)
        if look.page is not None:
            login = {"Authorization": f"Bearer {address['token']}"}
            request = urllib.request.Request(f"{address['web']}/runs/{run_ids[0]}{look.page}", headers=login)
            with Span() as span, urllib.request.urlopen(request) as response:
                reply = response.read().decode()
            note("pages", span, reply)

    if look.key:
        with opened_app() as terminal:
            terminal.send(f"/workflow connect {run_ids[0]}\r", "search")
            figures["app"] = terminal.send(look.key, "file-1.txt") / size
    return figures


def __getattr__(name: str) -> Callable[[int], object]:
    """Each of `LOOKS` is a workload's target."""
    if name not in LOOKS:
        raise AttributeError(name)
    return functools.partial(through_each, LOOKS[name])
