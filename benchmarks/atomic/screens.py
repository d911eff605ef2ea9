"""Keys in the app: on a large graph, in a long chat, and while stages stream."""

import statistics

import atomic
from atomic.values.settings import agent_dir, write_config
from benchmarks.atomic import flows, streaming
from benchmarks.atomic.outside import MODEL, command, served
from benchmarks.probe import JOURNAL, Figures, expect
from benchmarks.terminal import F2, PAGE_UP, UP, Terminal

MOVES, KEYS = 10, 100


async def graph(size: int) -> Figures:
    """Without the preview the map is in four columns, so each key goes four steps back."""
    await atomic.run(flows.maps, {"size": size}, key="run", journal=JOURNAL)
    with Terminal(command("connect", "run")) as terminal:
        terminal.send("", "search")
        terminal.send("i", "fix-")
        steps = range(size - 5, size // 2, -4)[:MOVES]
        return {"ms": statistics.median(terminal.send(UP, f"fix-{step} · after") for step in steps)}


async def chat(size: int) -> Figures:
    """The screen holds the last four turns, and each key scrolls by three."""
    await atomic.run(flows.conversation, {"size": size}, key="run", journal=JOURNAL)
    with Terminal(command("attach", "run", "reader")) as terminal:
        terminal.send("", f"Pages: {size}")
        pages = range(size - 5, 0, -3)[:MOVES]
        return {"ms": statistics.median(terminal.send(PAGE_UP, f"end-of-page-{page}") for page in pages)}


async def serve(size: int) -> Figures:
    return await streaming.serve(size, pieces=100_000)


async def streams(size: int) -> Figures:
    """The server says nothing until every stage has asked, so one stage's words show that all are streaming."""
    write_config(agent_dir() / "settings.json", {"workflowNotifications": {"enabled": False}})
    with served("screens:serve", size), Terminal(command()) as terminal:
        terminal.send("", MODEL)
        terminal.send(f"/workflow {streaming.__file__}:chorus size={size} --key run\r", "BACKGROUND")
        terminal.send(F2, streaming.WORD * 5)
        cpu = terminal.cpu_percent(1)
        terminal.send("\r", "Steer this stage")
        terminal.read(0.2)  # For what the stage has said so far.
        delays = terminal.echo_delays(KEYS, 0.005)
        async with atomic.open_runtime(journal=JOURNAL) as runtime:
            expect(len((await runtime.get_run("run")).active_stages), size, "Stages still at work")
    return {"cpu": cpu / size, "p99": statistics.quantiles(delays, n=100)[98]}
